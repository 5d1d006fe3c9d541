// Package notify tells a person, through a web hook, what a command that nobody watches has run into.
package notify

import (
	"cmp"
	"strings"
)

// Severity says how soon a person must look. The values are PagerDuty's.
type Severity string

const (
	// Info is news that needs nobody. In PagerDuty it opens no alert, and resolves the one with its key.
	Info Severity = "info"
	// Warning needs a person, but the work goes on.
	Warning Severity = "warning"
	// Error means that the work has stopped, or gets nowhere.
	Error Severity = "error"
	// Critical means that records are being lost, or that an application is left stopped.
	Critical Severity = "critical"
)

// Notice is one thing to tell.
type Notice struct {
	// Event is a name for scripts: that of the cause, where there is one. A problem's end has the problem's event.
	Event        string
	Group, Spill string
	// Text is plain text, which each format escapes for itself. Its first line must make sense alone,
	// since a pager shows no more. A line that begins with two spaces is a shell command.
	Text string
	// Key is the same for a problem and its end. By default it is made of the group, the spill and the event.
	Key string
	// Resolved means that the problem has ended.
	Resolved bool
	// Severity is Warning by default, and Info for a problem's end.
	Severity Severity
	// pagerOnly closes an alert of which a chat has nothing to hear.
	pagerOnly bool
}

// complete returns n with its defaults.
func (n Notice) complete() Notice {
	n.Key = cmp.Or(n.Key, strings.Join([]string{"spillway", n.Group, n.Spill, n.Event}, "/"))
	n.Severity = cmp.Or(n.Severity, Warning)
	if n.Resolved {
		n.Severity = Info
	}
	return n
}
