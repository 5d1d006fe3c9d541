package shape

import (
	"errors"

	"github.com/spillway/spillway"
)

// Unknown is the culprit of a failure that names no record.
const Unknown = -1

// Try sends the records at some indexes of a batch, all or none. With an error
// it returns the position in indexes of the record that failed, or [Unknown].
type Try func(indexes []int) (culprit int, err error)

// Split sends each group of indexes, in smaller parts where one fails, until
// each bad record has failed with nothing before it. It notes the errors in
// errs. A failure that is not a record's fault ends the call, and is the error
// of all that was not delivered by then.
func Split(errs []error, try Try, groups ...[]int) {
	for len(groups) > 0 {
		indexes := groups[0]
		groups = groups[1:]
		if len(indexes) == 0 {
			continue
		}
		culprit, err := try(indexes)
		switch {
		case err == nil:
			continue
		case culprit > 0 && spillway.ClassOf(err) == spillway.Misconfigured:
			// Those before the culprit go first, so that the replay stops at the record that met the error.
		case !mayBeARecord(err):
			for _, group := range append([][]int{indexes}, groups...) {
				for _, index := range group {
					errs[index] = err
				}
			}
			return
		case culprit == 0 || len(indexes) == 1:
			errs[indexes[0]] = err
			groups = append([][]int{indexes[1:]}, groups...)
			continue
		case culprit == Unknown:
			culprit = len(indexes) / 2
		}
		// The culprit is tried again, since it may have clashed with an earlier record that then fails itself.
		groups = append([][]int{indexes[:culprit], indexes[culprit:]}, groups...)
	}
}

func mayBeARecord(err error) bool {
	if f, ok := errors.AsType[*spillway.Failure](err); ok && f.RetryAfter > 0 {
		return false
	}
	class := spillway.ClassOf(err)
	return class == spillway.Rejected || class == spillway.Failed
}
