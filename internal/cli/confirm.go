package cli

import (
	"bufio"
	"context"
	"fmt"
	"strings"

	"github.com/spillway/spillway/internal/errkind"
)

// confirm asks a question, unless --yes has answered it. Anything but yes is an error that exits 2.
func (p *printer) confirm(ctx context.Context, question string, yes bool) error {
	if yes {
		return nil
	}
	if !isTerminal(p.stdin) {
		return errkind.Usage("%s There is no terminal to ask on, so nothing was changed. To go ahead, add --yes", question)
	}
	p.meter.Close()
	fmt.Fprintf(p.stderr, "%s [y/N] ", question)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(p.stdin).ReadString('\n') // The end of the input is a no.
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		fmt.Fprintln(p.stderr)
		return ctx.Err()
	case word := <-answer:
		if word == "y" || word == "yes" {
			return nil
		}
		return errkind.Usage("the answer was not yes, so nothing was changed")
	}
}
