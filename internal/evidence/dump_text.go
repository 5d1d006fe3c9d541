package evidence

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

// None of these is anchored: a log's collector puts its own prefix before each line.
var (
	threadLine = regexp.MustCompile(`"(.*)" +(#\d+ |daemon |prio=|os_prio=|- Thread t@)`)
	// infoLine begins a thread in the output of Arthas, and of anything else that prints a ThreadInfo.
	infoLine = regexp.MustCompile(`"(.*?)"( daemon)?( prio=\d+)? +(Id=\d+) (?:\w+=\S+ +)*([A-Z_]+)(?: on (\S+))?(?: owned by "(.*)" Id=)?`)
	// fileLine begins one in the text of Thread.dump_to_file. JDK 21 gives no state or time, and no "at" before a frame.
	fileLine   = regexp.MustCompile(`(?:^|\s)(#\d+) "(.*)"(?: virtual)?(?: ([A-Z_]+) (\S+))?$`)
	threadID   = regexp.MustCompile(`tid=\S+ +nid=\S+|t@\d+$`)
	threadTime = regexp.MustCompile(`cpu=(\S+) +elapsed=(\S+)`)
	stateLine  = regexp.MustCompile(`java\.lang\.Thread\.State: +([A-Z_]+)`)
	// frameLine leaves out the class loader and the module, on whichever side they are.
	frameLine = regexp.MustCompile(`(?:^|\s)at +(?:[\w.@+-]*/){0,2}([\pL_$][\pL\pN_$.<>-]*(?:/(?:0x)?[0-9a-f]+[\w.$]*)?)\((?:[^()/]*/)*([\pL\pN_$ .:-]*)\)`)
	lockLine  = regexp.MustCompile(`- +([lL]ocked|waiting to lock|waiting to re-lock in wait\(\)|waiting on|parking to wait for|) *<(\w+)> +\(a ([\w.$]+)`)
	// objectLine is a lock as Arthas, ThreadInfo and Thread.dump_to_file write it.
	objectLine = regexp.MustCompile(`(?:^|\s)- +(locked|waiting to lock|blocked on|waiting on|parking to wait for|) *<?([\w.$/]+@[0-9a-f]+)`)
	blocksNote = regexp.MustCompile(`<---- but blocks (\d{1,9}) other`)
	namedLine  = regexp.MustCompile(`"(.*)":$`)
)

// line reads a line of jstack, jcmd, kill -3, Arthas or Actuator.
func (p *dumpParser) line(line string) {
	line = strings.TrimSpace(line)
	if strings.Contains(line, `"`) && p.begin(line) {
		return
	}
	switch t := p.current; {
	case strings.Contains(line, "Full thread dump"):
		p.end()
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
	case t.state == "" && strings.HasPrefix(t.id, "#"):
		t.addFrame(line)
	case t.state == "":
		if m := stateLine.FindStringSubmatch(line); m != nil {
			t.state = m[1]
		} else if strings.Contains(line, "Carrying virtual thread") {
			t.state = "RUNNABLE"
		}
	case strings.Contains(line, "- ") && t.readLock(line):
	case !t.readFrame(line) && strings.Contains(line, "Exception"):
		p.current = nil // The log's own stack trace begins.
	}
}

// begin starts a thread, if this is its first line.
func (p *dumpParser) begin(line string) bool {
	if m := infoLine.FindStringSubmatch(line); m != nil {
		t := &thread{name: m[1], id: m[4], state: m[5], owner: m[7]}
		t.lockObject("waiting to lock", m[6])
		p.add(t)
		p.partial = m[3] == ""
	} else if m := threadLine.FindStringSubmatch(line); m != nil {
		t := &thread{name: m[1], id: threadID.FindString(line)}
		if m := threadTime.FindStringSubmatch(line); m != nil {
			t.cpu, t.elapsed = m[1], m[2]
		}
		p.add(t)
	} else if m := fileLine.FindStringSubmatch(line); m != nil {
		p.add(&thread{name: cmp.Or(m[2], m[1]), id: m[1], state: m[3], elapsed: m[4]})
	} else if strings.Contains(line, `" [Internal]`) {
		p.current = nil
	} else {
		return false
	}
	return true
}

func (t *thread) readLock(line string) bool {
	if m := lockLine.FindStringSubmatch(line); m != nil {
		t.lock(strings.ToLower(m[1]), m[2], m[3])
		return true
	}
	m := objectLine.FindStringSubmatch(line)
	if m != nil {
		t.lockObject(m[1], m[2])
		if n, err := strconv.Atoi(submatch(blocksNote, line)); err == nil {
			t.blocks = n
		}
	}
	return m != nil
}

func (t *thread) readFrame(line string) bool {
	m := frameLine.FindStringSubmatch(line)
	if m != nil && len(t.frames) < maxFrames {
		t.frames = append(t.frames, m[1]+"("+m[2]+")")
	}
	return m != nil
}

// addFrame takes a frame as StackTraceElement prints it.
func (t *thread) addFrame(frame string) { t.readFrame("at " + frame) }
