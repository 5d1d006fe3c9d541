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
	var complaints bytes.Buffer
	cmd := in.command(serving, "serve", "--listen", "127.0.0.1:0", "--json")
	cmd.Stderr = &complaints
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("start the console: %w", err)
	}
	var started struct{ URL string }
	if _ = json.NewDecoder(output).Decode(&started); started.URL != "" { // Without an address, its complaints say why.
		in.tell.heading("The console")
		in.tell.say("The incident's charts, timeline and dead letters are there, and it follows what you do next.")
		in.tell.line("\nOpen " + in.tell.paint(bold, started.URL))
		err = wait(ctx)
	}
	stop()
	_ = cmd.Wait() // It has been killed, and must be gone before its store is removed.
	if started.URL == "" {
		return fmt.Errorf("start the console: %s", strings.TrimSpace(complaints.String()))
	}
	return err
}
