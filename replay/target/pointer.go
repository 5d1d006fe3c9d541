package target

// PointerKeeper is a Target from which a consumer gets a pointer to a payload in S3 just as
// the producer sent it, and so can fetch the payload. Replay sends such records to no other.
type PointerKeeper interface {
	Target
	KeepsPointers() bool
}
