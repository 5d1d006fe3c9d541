package evidence

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
)

// jsonDump is the start of a dump. A prompt, a date or the headers of curl may stand before it.
var jsonDump = regexp.MustCompile(`\{\s*"threadDump"\s*:\s*\{|\{\s*"threads"\s*:\s*\[|\[\s*\{\s*"threadName"\s*:`)

// jcmdThread is a thread of jcmd Thread.dump_to_file -format=json. JDK 21 gives only its ID, name and stack.
type jcmdThread struct {
	TID                                     json.Number
	Name, State, Time, BlockedOn, WaitingOn string
	Stack                                   []string
	ParkBlocker                             struct{ Object string }
	MonitorsOwned                           []struct{ Locks []string }
}

// actuatorThread is a thread of /actuator/threaddump.
type actuatorThread struct {
	ThreadID                                         int64
	ThreadName, ThreadState, LockName, LockOwnerName string
	StackTrace                                       []struct {
		ClassName, MethodName, FileName string
		LineNumber                      int
		NativeMethod                    bool
	}
	LockedMonitors, LockedSynchronizers []struct{ IdentityHashCode int32 }
}

// readJSON reads one dump or several.
func (p *dumpParser) readJSON(r io.Reader) error {
	rest, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	for start := jsonDump.FindIndex(rest); start != nil; start = jsonDump.FindIndex(rest) {
		rest = rest[start[0]:]
		var dump struct {
			Threads    []actuatorThread
			ThreadDump struct {
				Time             string
				ThreadContainers []struct{ Threads []jcmdThread }
			}
		}
		var into any = &dump
		if rest[0] == '[' { // Spring Boot 1 gives the bare list.
			into = &dump.Threads
		}
		decoder := json.NewDecoder(bytes.NewReader(rest))
		if decoder.Decode(into) != nil { // The error may quote the file.
			return errors.New("its JSON is cut or changed. Save the dump straight to a file, and give that")
		}
		rest = rest[decoder.InputOffset():]
		for _, t := range dump.Threads {
			p.add(t.thread())
		}
		for _, container := range dump.ThreadDump.ThreadContainers {
			for _, t := range container.Threads {
				p.add(t.thread(dump.ThreadDump.Time))
			}
		}
		p.end()
	}
	return nil
}

func (j jcmdThread) thread(dumpTime string) *thread {
	id := "#" + j.TID.String()
	t := &thread{name: cmp.Or(j.Name, id), id: id, state: j.State, elapsed: cmp.Or(j.Time, dumpTime)}
	for _, frame := range j.Stack {
		t.addFrame(frame)
	}
	t.lockObject("waiting to lock", cmp.Or(j.BlockedOn, j.WaitingOn, j.ParkBlocker.Object))
	for _, owned := range j.MonitorsOwned {
		for _, object := range owned.Locks {
			t.lockObject("locked", object)
		}
	}
	return t
}

func (a actuatorThread) thread() *thread {
	t := &thread{name: a.ThreadName, id: fmt.Sprint("t@", a.ThreadID), state: a.ThreadState, owner: a.LockOwnerName}
	for _, f := range a.StackTrace {
		place := cmp.Or(f.FileName, "Unknown Source")
		if f.NativeMethod {
			place = "Native Method"
		} else if f.FileName != "" && f.LineNumber >= 0 {
			place += fmt.Sprint(":", f.LineNumber)
		}
		t.addFrame(f.ClassName + "." + f.MethodName + "(" + place + ")")
	}
	t.lockObject("waiting to lock", a.LockName)
	for _, held := range append(a.LockedMonitors, a.LockedSynchronizers...) {
		t.lock("locked", fmt.Sprintf("%x", uint32(held.IdentityHashCode)), "")
	}
	return t
}
