package shape

import (
	"errors"

	"github.com/spillway/spillway"
)

// Unknown is the culprit of a failure that names no record.
const Unknown = -1

// Try sends the records at some places of a batch, all or none. With an error
// it returns the index in places of the record that failed, or [Unknown].
type Try func(places []int) (culprit int, err error)

// Split sends each group of places, in smaller parts where one fails, until
// each bad record has failed with nothing before it. It notes the errors in
// errs. A failure that is not a record's fault ends the call, and is the error
// of all that was not delivered by then.
func Split(errs []error, try Try, groups ...[]int) {
	for len(groups) > 0 {
		places := groups[0]
		groups = groups[1:]
		if len(places) == 0 {
			continue
		}
		culprit, err := try(places)
		switch {
		case err == nil:
			continue
		case culprit > 0 && spillway.ClassOf(err) == spillway.Misconfigured:
			// Those before the culprit go first, so that the replay stops at the record that met the error.
		case !mayBeARecord(err):
			for _, group := range append([][]int{places}, groups...) {
				for _, place := range group {
					errs[place] = err
				}
			}
			return
		case culprit == 0 || len(places) == 1:
			errs[places[0]] = err
			groups = append([][]int{places[1:]}, groups...)
			continue
		case culprit == Unknown:
			culprit = len(places) / 2
		}
		// The culprit is tried again, since it may have clashed with an earlier record that then fails itself.
		groups = append([][]int{places[:culprit], places[culprit:]}, groups...)
	}
}

func mayBeARecord(err error) bool {
	if f, ok := errors.AsType[*spillway.Failure](err); ok && f.RetryAfter > 0 {
		return false
	}
	class := spillway.ClassOf(err)
	return class == spillway.Rejected || class == spillway.Failed
}
