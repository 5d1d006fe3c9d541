package demo

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"
)

// withConsole serves the demo's store on a free port of loopback, and says where, for as long as wait takes.
func (in *incident) withConsole(ctx context.Context, wait func(context.Context) error) error {
	serving, stop := context.WithCancel(ctx)
	defer stop()
	var stderr bytes.Buffer
	cmd := in.command(serving, "serve", "--listen", "127.0.0.1:0", "--json")
	cmd.Stderr = &stderr
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("start the console: %w", err)
	}
	var started struct{ URL string }
	_ = json.NewDecoder(output).Decode(&started) // Without an address, its standard error says why.
	if started.URL != "" {
		in.narrator.heading("The console")
		in.narrator.say("The incident's charts, timeline and dead letters are there, and it follows what you do next.")
		in.narrator.line("\nOpen " + in.narrator.styled(bold, started.URL))
		err = wait(ctx)
	}
	stop()
	_ = cmd.Wait() // It has been killed, and must be gone before its store is removed.
	if started.URL == "" {
		return fmt.Errorf("start the console: %s", strings.TrimSpace(stderr.String()))
	}
	return err
}
