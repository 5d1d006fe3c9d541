package replay

import "github.com/spillway/spillway/replay/target"

// targets returns all that a replay sends to, its own target first. The others may be nil.
func (r *run) targets() []target.Target {
	return []target.Target{r.target, r.opts.Fallback, r.opts.DeadLetters}
}

// tellWarnings passes on the targets' warnings that have not been told yet.
func (r *run) tellWarnings() {
	for _, t := range r.targets() {
		warner, ok := t.(target.Warner)
		if !ok {
			continue
		}
		for _, warning := range warner.Warnings() {
			if _, told := r.warned.LoadOrStore(warning, true); !told {
				r.opts.Notify(warning)
			}
		}
	}
}
