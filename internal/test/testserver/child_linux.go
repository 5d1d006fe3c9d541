package testserver

import (
	"os/exec"
	"runtime"
	"sync"
	"syscall"
)

// parentThread runs functions on a thread that lives as long as the program.
// Linux sends a child its Pdeathsig when the thread that started it ends, and
// the Go runtime is free to end any other thread early.
var parentThread = sync.OnceValue(func() chan<- func() {
	work := make(chan func())
	go func() {
		runtime.LockOSThread()
		for f := range work {
			f()
		}
	}()
	return work
})

// startChild starts cmd so that it gets the signal when this program dies.
func startChild(cmd *exec.Cmd, fatal syscall.Signal) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = fatal
	result := make(chan error)
	parentThread() <- func() { result <- cmd.Start() }
	return <-result
}
