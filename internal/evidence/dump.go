package evidence

import (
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
type Dump struct{ threads []*thread }

type thread struct {
	name string
	// id tells threads of one name apart, and one JVM from another.
	id           string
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
}

// None of these is anchored: a log's collector puts its own prefix before each line.
var (
	threadLine = regexp.MustCompile(`"(.*)" +(#\d+ |daemon |prio=|os_prio=|- Thread t@)`)
	threadID   = regexp.MustCompile(`tid=\S+ +nid=\S+|t@\d+$`)
	threadTime = regexp.MustCompile(`cpu=(\S+) +elapsed=(\S+)`)
	stateLine  = regexp.MustCompile(`java\.lang\.Thread\.State: +([A-Z_]+)`)
	// frameLine leaves out the class loader and the module, on whichever side they are.
	frameLine = regexp.MustCompile(`(?:^|\s)at +(?:[\w.@+-]*/){0,2}([\pL_$][\pL\pN_$.<>-]*(?:/(?:0x)?[0-9a-f]+[\w.$]*)?)\((?:[^()/]*/)*([\pL\pN_$ .:-]*)\)`)
	lockLine  = regexp.MustCompile(`- +(locked|waiting to lock|waiting to re-lock in wait\(\)|waiting on|parking to wait for|) *<(\w+)> +\(a ([\w.$]+)`)
	namedLine = regexp.MustCompile(`"(.*)":$`)
)

// ParseDumps reads what jstack, jcmd Thread.print or kill -3 wrote, alone or within a log.
func ParseDumps(r io.Reader) ([]Dump, error) {
	var p dumpParser
	if err := eachLine(r, p.line); err != nil {
		return nil, err
	}
	p.end()
	if p.tooMany {
		return nil, errors.New("a dump has over " + plural(maxThreads, "thread") + ", which is the limit")
	}
	if len(p.dumps) == 0 {
		return nil, errors.New("it holds no Java thread dump. Make one with: jcmd PID Thread.print -l > threads.txt")
	}
	return p.dumps, nil
}

type dumpParser struct {
	dumps   []Dump
	threads []*thread
	byName  map[string][]*thread
	ids     map[string]bool
	current *thread
	// inDeadlock means that the JVM's own list of deadlocked threads has begun.
	inDeadlock, tooMany bool
}

func (p *dumpParser) line(line string) {
	switch t := p.current; {
	case strings.Contains(line, "Full thread dump"):
		p.end()
	case strings.Contains(line, `" `) && threadLine.MatchString(line):
		p.begin(line)
	case strings.Contains(line, "JNI global ref"):
		p.current = nil
	case strings.Contains(line, "Found one Java-level deadlock"):
		p.current, p.inDeadlock = nil, true
	case p.inDeadlock:
		if m := namedLine.FindStringSubmatch(line); m != nil && len(p.byName[m[1]]) == 1 {
			p.byName[m[1]][0].deadlocked = true
		}
		p.inDeadlock = !strings.Contains(line, "Java stack information")
	case t == nil:
	case t.state == "":
		if m := stateLine.FindStringSubmatch(line); m != nil {
			t.state = m[1]
		} else if strings.Contains(line, "Carrying virtual thread") {
			t.state = "RUNNABLE"
		}
	case strings.Contains(line, "> "):
		if m := lockLine.FindStringSubmatch(line); m != nil {
			t.lock(m[1], m[2], m[3])
			return
		}
		fallthrough
	default:
		if m := frameLine.FindStringSubmatch(line); m != nil && len(t.frames) < maxFrames {
			t.frames = append(t.frames, m[1]+"("+m[2]+")")
		} else if strings.Contains(line, "Exception") && m == nil {
			p.current = nil // The log's own stack trace begins.
		}
	}
}

// begin starts a thread at its first line.
func (p *dumpParser) begin(line string) {
	t := &thread{name: threadLine.FindStringSubmatch(line)[1], id: threadID.FindString(line)}
	if t.id != "" && p.ids[t.name+t.id] { // The next dump, pasted without its first line.
		p.end()
	}
	if m := threadTime.FindStringSubmatch(line); m != nil {
		t.cpu, t.elapsed = m[1], m[2]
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

func (p *dumpParser) end() {
	threads := slices.DeleteFunc(p.threads, func(t *thread) bool { return len(t.frames) == 0 })
	if len(threads) > 0 {
		p.dumps = append(p.dumps, Dump{threads})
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
