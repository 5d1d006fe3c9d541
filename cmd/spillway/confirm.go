package main

import (
	"bufio"
	"fmt"
	"strings"
)

// confirm asks a question, unless --yes has answered it. Anything but yes is an error that exits 2.
func (a *app) confirm(question string, yes bool) error {
	if yes {
		return nil
	}
	if !isTerminal(a.stdin) {
		return usage("%s There is no terminal to ask on, so nothing was changed. To go ahead, add --yes", question)
	}
	a.meter.Close()
	fmt.Fprintf(a.stderr, "%s [y/N] ", question)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n') // The end of the input is a no.
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-a.cmd.Context().Done():
		fmt.Fprintln(a.stderr)
		return a.cmd.Context().Err()
	case word := <-answer:
		if word == "y" || word == "yes" {
			return nil
		}
		return usage("the answer was not yes, so nothing was changed")
	}
}
