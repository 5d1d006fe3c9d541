package evidence

import (
	"bufio"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
)

// maxDumps is how many dumps are compared. Of more, the last count.
const maxDumps = 20

const (
	maxFrames  = 1024
	maxThreads = 50_000
)

// Dump is the threads of a JVM at one moment.
type Dump struct {
	threads []*thread
	// partial means that the tool shows only the threads that it was asked for.
	partial bool
}

type thread struct {
	name string
	// id tells threads of one name apart, and one JVM from another.
	id string
	// state is empty in the dumps that JDK 21 writes to a file.
	state        string
	cpu, elapsed string
	// frames are class.method(File.java:12), the innermost first.
	frames []string
	// wants is the address of the lock that it waits for, and wantsClass that lock's class.
	wants, wantsClass string
	holds             []string
	// released is the monitor that it gave up by waiting on it, though the dump lists it as locked.
	released   string
	deadlocked bool
	// owner is the name of the thread that has the lock that it wants, where the dump says so.
	owner string
	// blocks is how many threads wait for its lock, where the dump says so.
	blocks int
}

// ParseDumps reads the JSON of jcmd or of Spring Boot's Actuator, or dumps as text, alone or within a log.
func ParseDumps(r io.Reader) ([]Dump, error) {
	var p dumpParser
	decoded := bufio.NewReader(decode(r))
	start, err := decoded.Peek(decoded.Size())
	switch {
	case err != nil && !errors.Is(err, io.EOF):
	case jsonDump.Match(start):
		err = p.readJSON(decoded)
	default:
		err = eachLine(decoded, func(entry string) {
			for _, line := range unwrap(entry) {
				p.line(line)
			}
		})
	}
	p.end()
	switch {
	case err != nil:
		return nil, err
	case p.tooMany:
		return nil, errors.New("a dump has over " + plural(maxThreads, "thread") + ", which is the limit")
	case len(p.dumps) == 0 && arthasTable.Match(start):
		return nil, errors.New("it is Arthas's table of threads, which has no stacks. Give the output of: thread -n -1")
	case len(p.dumps) == 0:
		return nil, errors.New("it holds no Java thread dump. Make one with: jcmd PID Thread.print -l > threads.txt")
	}
	return p.dumps, nil
}

var arthasTable = regexp.MustCompile(`Threads Total: \d+|ID +NAME +GROUP +PRIORI`)

// dumpParser gathers dumps of any format.
type dumpParser struct {
	dumps   []Dump
	threads []*thread
	byName  map[string][]*thread
	ids     map[string]bool
	current *thread
	// inDeadlock means that the JVM's own list of deadlocked threads has begun.
	inDeadlock, partial, tooMany bool
}

// add makes t the current thread.
func (p *dumpParser) add(t *thread) {
	if t.id != "" && p.ids[t.name+t.id] { // The next dump, pasted without its first line.
		p.end()
	}
	if p.byName == nil {
		p.byName, p.ids = map[string][]*thread{}, map[string]bool{}
	}
	p.current = t
	if len(p.threads) == maxThreads {
		p.tooMany = true
		return
	}
	p.threads, p.byName[t.name], p.ids[t.name+t.id] = append(p.threads, t), append(p.byName[t.name], t), true
}

func (t *thread) lock(verb, address, class string) {
	switch verb {
	case "locked", "":
		if address != t.released && len(t.holds) < maxFrames {
			t.holds = append(t.holds, address)
		}
	case "waiting on":
		t.released = address
	default:
		t.wants, t.wantsClass, t.released = address, class, address
	}
}

// lockObject is lock for one that is written as class@hash.
func (t *thread) lockObject(verb, object string) {
	if m := lockObject.FindStringSubmatch(object); m != nil {
		t.lock(verb, m[2], m[1])
	}
}

var lockObject = regexp.MustCompile(`([\w.$]+)(?:/\w+)?@([0-9a-f]+)`)

func (p *dumpParser) end() {
	threads := slices.DeleteFunc(p.threads, func(t *thread) bool { return len(t.frames) == 0 })
	for _, t := range threads {
		// Some tools name the monitor of Object.wait as they name a lock that is wanted.
		if t.state != "BLOCKED" && strings.HasPrefix(t.frames[0], "java.lang.Object.wait") {
			t.wants, t.wantsClass, t.owner = "", "", ""
		}
		if owners := p.byName[t.owner]; t.owner != "" && t.wants != "" && len(owners) == 1 && len(owners[0].frames) > 0 {
			owners[0].holds = append(owners[0].holds, t.wants)
		}
	}
	if len(threads) > 0 {
		p.dumps = append(p.dumps, Dump{threads, p.partial})
		p.dumps = slices.Delete(p.dumps, 0, max(0, len(p.dumps)-maxDumps))
	}
	*p = dumpParser{dumps: p.dumps, tooMany: p.tooMany}
}

// holders maps each lock's address to the thread that has it.
func (d Dump) holders() map[string]*thread {
	holders := map[string]*thread{}
	for _, t := range d.threads {
		for _, address := range t.holds {
			holders[address] = t
		}
	}
	return holders
}

// deadlocked returns the threads that wait for each other in a cycle, and those that the JVM
// lists. The JVM's list is at a dump's end, which a paste may lack.
func (d Dump) deadlocked() (threads []*thread) {
	holders, walk, inCycle := d.holders(), map[*thread]int{}, map[*thread]bool{}
	for i, t := range d.threads {
		for ; t != nil && walk[t] == 0; t = holders[t.wants] {
			walk[t] = i + 1
		}
		for ; t != nil && walk[t] == i+1 && !inCycle[t] && holders[t.wants] != t; t = holders[t.wants] {
			inCycle[t] = true
		}
	}
	for _, t := range d.threads {
		if t.deadlocked || inCycle[t] && t.state != "TIMED_WAITING" { // A timed wait ends by itself.
			threads = append(threads, t)
		}
	}
	return threads
}
