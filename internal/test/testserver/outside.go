package testserver

import (
	"context"
	"fmt"
	"os/exec"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// FetchJars is [Jars] for a program that is no test.
func FetchJars(ctx context.Context, name string, coordinates ...string) (string, error) {
	return fetchJars(ctx, name, coordinates)
}

// ReservePort is [FreePort] for a program that is no test.
func ReservePort() (int, error) { return reservePort(0) }

// StartChild starts cmd so that, on Linux, it does not outlive this program.
func StartChild(cmd *exec.Cmd) error { return startChild(cmd, syscall.SIGKILL) }

// Configure changes the server's settings, and restarts it so that all of them apply.
func (p *PostgresServer) Configure(ctx context.Context, settings map[string]string) error {
	for name, value := range settings {
		if err := p.exec(ctx, fmt.Sprintf("ALTER SYSTEM SET %s = %s", pgx.Identifier{name}.Sanitize(), pgx.Identifier{value}.Sanitize())); err != nil {
			return err
		}
	}
	if err := p.node.kill(); err != nil {
		return err
	}
	return p.start(ctx)
}
