package lag

// RetentionUsed returns the share of a topic's retention, by time or by size, that its oldest
// waiting record has used. At 1 the broker may delete that record. It is nil if not known.
func (r *Report) RetentionUsed(t Topic) *float64 {
	var most *float64
	add := func(used float64) {
		if most == nil || used > *most {
			most = &used
		}
	}
	if t.RetentionSeconds != nil && *t.RetentionSeconds == Unlimited {
		add(0)
	}
	for _, p := range r.Partitions {
		if p.Topic != t.Name {
			continue
		}
		if t.RetentionSeconds != nil && *t.RetentionSeconds > 0 && p.AgeSeconds != nil {
			add(*p.AgeSeconds / *t.RetentionSeconds)
		}
		if bytes, known := p.waitingBytes(); known && t.RetentionBytes != nil && *t.RetentionBytes > 0 {
			add(bytes / float64(*t.RetentionBytes))
		}
	}
	if most != nil && *most == 0 && t.Lag > 0 && !r.nothingAtRisk(t) {
		return nil
	}
	return most
}

// nothingAtRisk reports whether a share of 0 holds for all of a topic. The zeros of the
// partitions without lag, and of a limit that is not set, say nothing of the rest.
func (r *Report) nothingAtRisk(t Topic) bool {
	for _, p := range r.Partitions {
		if p.Topic != t.Name || p.Lag == nil || *p.Lag == 0 || p.AgeSeconds != nil && *p.AgeSeconds == 0 {
			continue
		}
		if t.RetentionSeconds == nil || *t.RetentionSeconds != Unlimited || t.RetentionBytes != nil && *t.RetentionBytes > 0 {
			return false
		}
	}
	return true
}

// waitingBytes returns about how much of the partition's size at the broker is lag.
func (p Partition) waitingBytes() (bytes float64, known bool) {
	if p.StoredBytes == nil || p.Lag == nil || p.Start == nil || p.End == nil || *p.End <= *p.Start {
		return 0, false
	}
	return min(1, float64(*p.Lag)/float64(*p.End-*p.Start)) * float64(*p.StoredBytes), true
}
