package drain

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// ErrUsage is [spillway.ErrUsage].
var ErrUsage = spillway.ErrUsage

const (
	defaultWriteBatch = 20_000
	// defaultWait outlasts a pod's shutdown and a static member's session, at their usual settings.
	defaultWait = 5 * time.Minute
)

// Options says what to drain. To go on with a spill, its name is enough.
type Options struct {
	// Spill is by default the group, or the topic of a plain copy, or else the store's only spill.
	Spill string
	// Group is the application's consumer group. A new spill without one is a plain copy.
	Group string
	// Topics may be left out where the spill exists, or the group has one topic.
	Topics []string
	// From is where to start in partitions for which the group has no offset, and
	// is needed there. Elsewhere the later of the two counts, and a From past the
	// group's offset leaves a gap that stops the claim.
	From Position
	// Until is the first position that is left alone. The default is the end as it stands at the start.
	Until Position
	// Partitions limits the drain to these partitions of each topic.
	Partitions []int32
	// MaxRecords limits the drain to the first so many records, shared evenly among
	// the partitions. Those among them that are staged already count. 0 is no limit.
	MaxRecords int64
	// CopyOnly stages, and leaves the group where it is.
	CopyOnly bool
	// IfExpired decides about staged records that the group has passed, where some have
	// expired at the broker, so that the application may have skipped them:
	// [ExpiredClaim] or [ExpiredRelease]. By default they stay unclaimed.
	IfExpired string
	// Missed makes the run settle only the records that [Protect] has kept since the application may never read them.
	// [ExpiredClaim] makes them pending, and [ExpiredRelease] gives them up. The group is not moved, and may have members.
	Missed string
	// IfTruncated decides what a truncation of the log leaves in doubt: [TruncatedClaim] or [TruncatedIgnore].
	// By default the drain stops, and says what is in doubt.
	IfTruncated string
	// Wait is how long, once all is staged, to wait for the group's members to leave.
	// With Stop it is 5 minutes by default. Follow without either waits for ever.
	Wait time.Duration
	// Follow goes on staging and claiming until the context ends. It claims at
	// least every second, also within a backlog, but not while the application is back.
	Follow bool
	// Full is asked every few megabytes: while it is true, no more is staged. It
	// must be quick, and its calls never overlap. Only Follow claims meanwhile.
	Full func() bool
	// Stop stops the application. It is called once, when the copy has caught up
	// or Follow is Full. What arrives until the members have left is staged too.
	Stop func(context.Context) error
	// Start starts the application. Once Stop has been called, Run calls Start
	// before it returns, whatever has happened, with a context that does not end.
	Start func(context.Context) error
	// Pack makes a new spill keep its records in compressed packs, which is faster and takes less room, but hides them from SQL.
	// PackTo does the same, and keeps the packs in a folder, or at s3://BUCKET/PREFIX once package staging/s3 is enabled.
	// A spill remembers both, and refuses options that differ.
	Pack   bool
	PackTo string
	// WriteBatch is the most records in one transaction: by default 20,000. Large records make it fewer.
	WriteBatch int
	// Progress is called a few times a second. Calls of it and of Notify never overlap.
	Progress func(Progress)
	// Notify hears what a person should know while the drain runs, in whole sentences.
	Notify func(message string)

	// Intake is set by package dlq alone, to import a queue as dead letters.
	Intake store.Intake

	// atStep lets a test stop the drain at a step of a claim.
	atStep func(step) error
	// quiet lets a test replace [defaultQuiet].
	quiet time.Duration
}

// check refuses options that are wrong on any broker, and fills in the defaults.
func (o *Options) check() error {
	o.Topics = slices.Compact(slices.Sorted(slices.Values(o.Topics)))
	o.WriteBatch = cmp.Or(o.WriteBatch, defaultWriteBatch)
	o.quiet = cmp.Or(o.quiet, defaultQuiet)
	switch {
	case o.Follow && (o.MaxRecords > 0 || o.Until.kind != unset):
		return errkind.Usage("--follow never ends, and --until and --max-records set an end: leave one out")
	case o.CopyOnly && o.Stop != nil:
		return errkind.Usage("--stop-command stops the application for the claim, and --copy-only never claims: leave one out")
	case o.Start != nil && o.Stop == nil:
		return errkind.Usage("--start-command runs only after --stop-command: give both")
	case slices.Contains(o.Topics, ""):
		return errkind.Usage("--topic is empty: give it a topic's name")
	case o.MaxRecords < 0:
		return errkind.Usage("--max-records is %d: give 1 or more, or leave it out", o.MaxRecords)
	case o.WriteBatch < 0:
		return errkind.Usage("--write-batch is %d: give 1 or more, or leave it out", o.WriteBatch)
	case o.IfExpired != "" && o.IfExpired != ExpiredClaim && o.IfExpired != ExpiredRelease:
		return errkind.Usage("--if-expired is %q: give claim or release", o.IfExpired)
	case o.Wait < 0:
		return errkind.Usage("--wait is negative: give a duration such as 5m")
	case o.CopyOnly && o.Wait > 0:
		return errkind.Usage("--wait waits to claim, and --copy-only never claims: leave one out")
	case o.Until.kind == atEarliest:
		return errkind.Usage("no record comes before --until earliest: give an offset or a time")
	case o.From.kind != unset && o.From.kind == o.Until.kind && o.From.value >= o.Until.value:
		return errkind.Usage("no record lies between --from %s and --until %s: --until names the first that is left out, so it must be later", o.From, o.Until)
	}
	return o.checkMissed()
}

// Progress is how far the copy is, counted in offsets, with what earlier runs and other drains have staged.
type Progress struct {
	Done  int64 `json:"done"`
	Total int64 `json:"total"`
	// Note says what the drain is waiting for, if anything.
	Note string `json:"note"`
	// WaitingFor says the same to a program: it is one of the WaitingFor constants, or empty.
	WaitingFor string `json:"waiting_for,omitempty"`
	// Lost counts the spill's offsets that expired in a log before they were staged.
	Lost int64 `json:"lost,omitempty"`
}

// What a drain can wait for.
const (
	WaitingForBroker  = "broker"
	WaitingForQuota   = "quota"
	WaitingForRoom    = "room"    // [Options.Full] is true.
	WaitingForMembers = "members" // They must leave the group, or the queue.
	WaitingForOffsets = "offsets" // They must stand still.
	WaitingForStop    = "stop"    // The application is being stopped.
	WaitingForStart   = "start"   // The application is being started.
	WaitingForOthers  = "other_drains"
	WaitingForCounts  = "counts" // A queue's counts must settle, or its hidden messages show again.
)

// Result is the spill's ledger, and what one run did.
type Result struct {
	staging.Ledger
	// Added, Claimed and Released count the records that this run staged, made
	// pending by a claim, and left to the application because it had consumed them.
	Added    int64 `json:"added"`
	Claimed  int64 `json:"claimed"`
	Released int64 `json:"released"`
	// Group is empty for a plain copy.
	Group  string   `json:"group"`
	Topics []string `json:"topics"`
	// Blocked is empty, or why some staged records were not claimed: one of the Blocked constants.
	Blocked string `json:"blocked"`
	// Members are those that were in the way, if Blocked is [BlockedLiveMembers].
	Members []source.Member `json:"members"`
	// Moves are the claims that this run confirmed. Follow gives one for each partition, from first to last.
	Moves []Move `json:"moves"`
	// Gaps say where records may be lost that the ledger cannot count: they expired unread, or left a queue without being staged.
	Gaps []string `json:"gaps,omitempty"`
	// Counts has an entry for each queue that this run took from, or found empty. A log has none.
	Counts []Count `json:"counts,omitempty"`
}

// The reasons why a drain did not claim.
const (
	// BlockedLiveMembers means that the application is still in its group.
	BlockedLiveMembers = "live_members"
	// BlockedUnstagedGap means that the group stands before records which the options kept from being staged.
	BlockedUnstagedGap = "unstaged_gap"
	// BlockedGroupMoved means that something without membership moves the group, as a
	// consumer does that assigns its partitions by hand. If that showed only
	// after the claim, the records are pending, and that consumer reads them too.
	BlockedGroupMoved = "group_moved"
	// BlockedExpired means that the application may have skipped staged records. The
	// rest is claimed, and those wait for [Options.IfExpired].
	BlockedExpired = "expired"
)

// The further reasons why an undo or a purge did nothing.
const (
	// BlockedRunning means that a drain or a replay of the spill is running.
	BlockedRunning = "running"
	// BlockedOpenIntent means that a commit of the group's offsets was interrupted. A drain settles it.
	BlockedOpenIntent = "open_intent"
	// BlockedGone means that the broker no longer has some of the undelivered records.
	BlockedGone = "gone"
	// BlockedRepeats means that the application would see records twice, which takes Force.
	BlockedRepeats = "repeats"
	// BlockedForwarding means that the group which records are forwarded to has members, who would handle them beside the application.
	BlockedForwarding = "forwarding"
	// BlockedUnsettled means that records are pending, forwarded, held, dead or degraded.
	BlockedUnsettled = "unsettled"
	// BlockedOnlyCopy means that the broker was seen to have lost unclaimed or released records, so that a purge takes Force.
	BlockedOnlyCopy = "only_copy"
)

// Move is a change of the group's offset in one partition.
type Move struct {
	spillway.Partition
	// Before is -1 if the group had no offset.
	Before int64 `json:"before"`
	After  int64 `json:"after"`
}
