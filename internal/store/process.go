package store

import (
	"errors"
	"io/fs"
	"os"
	"os/user"
	"strconv"
	"strings"
	"sync"

	"github.com/spillway/spillway/internal/text"
)

// Process says where a worker runs. It is stored as JSON.
type Process struct {
	User string `json:"user"`
	Host string `json:"host"`
	PID  int    `json:"pid"`
	// Space is the same for two processes only if they see each other's PIDs. It is empty where that is unknown.
	Space string `json:"space,omitempty"`
	// Client names the process's connections to the database.
	Client string `json:"client,omitempty"`
}

var thisProcess = sync.OnceValue(func() Process {
	p := Process{User: strconv.Itoa(os.Getuid()), PID: os.Getpid()}
	if u, err := user.Current(); err == nil {
		p.User = u.Username
	}
	p.Host, _ = os.Hostname()
	boot, errBoot := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, errNamespace := os.Readlink("/proc/self/ns/pid")
	if self, _ := os.Readlink("/proc/self"); errBoot == nil && errNamespace == nil && self == strconv.Itoa(p.PID) {
		// With the user in it, since /proc may hide the processes of others.
		p.Space = strings.TrimSpace(string(boot)) + " " + namespace + " " + strconv.Itoa(os.Getuid())
	}
	return p
})

// ThisProcess names this process for people.
func ThisProcess() string { return thisProcess().String() }

func (p Process) who() string { return text.Safe(p.User + "@" + p.Host) }

func (p Process) String() string { return p.who() + ", process " + strconv.Itoa(p.PID) }

// gone reports whether the process has surely exited, which spares a rerun on
// the same machine the wait for its leases to expire.
func (p Process) gone() bool {
	if p.Space == "" || p.Space != thisProcess().Space {
		return false
	}
	_, err := os.Stat("/proc/" + strconv.Itoa(p.PID))
	return errors.Is(err, fs.ErrNotExist)
}
