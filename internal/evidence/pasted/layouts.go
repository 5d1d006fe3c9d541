package pasted

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

// row is a partition, or a member that has none.
type row struct {
	group, broker string
	partition     *lag.Partition
	member        source.Member
	// owners means that the table shows members, so that a row without one has none.
	owners bool
	// assigned are the member's partitions, where a table of its own lists them.
	assigned []spillway.Partition
	// printed is the lag that rpk adds to its total.
	printed int64
}

// tool is a kind of table, told by how its header begins.
type tool struct {
	header *regexp.Regexp
	system string
	// layoutOf is nil for a table that has no lag.
	layoutOf func(columns string) (layout, error)
}

// tools are tried in order.
var tools = []tool{
	{regexp.MustCompile(`^#TOPIC #BROKER`), "rocketmq", rocketLayoutOf},
	{regexp.MustCompile(`^TOPIC PARTITION CURRENT-OFFSET (LOG-START|LOG-END-OFFSET LAG MEM)`), "kafka", rpkLayoutOf},
	{regexp.MustCompile(`^TOPIC PARTITION NEWEST`), "kafka", kafkactlLayoutOf},
	{regexp.MustCompile(`^CLIENT_HOST CLIENT`), "kafka", kafkactlMembersOf},
	{regexp.MustCompile(`^(GROUP|TOPIC) (.* )?PARTITION (.* )?CURRENT`), "kafka", kafkaLayoutOf},
	{regexp.MustCompile(`^GROUP (CONSUMER-ID|COORDINATOR )|^(GROUP|TOPIC) .*NEW-OFFSET`), "kafka", nil},
}

func hostOf(address string) string { return address[strings.IndexByte(address, '/')+1:] }

// setStart reads the first offset of a partition's log, which is negative where the tool could not get it.
func setStart(p *lag.Partition, word string) bool {
	start, ok := cell(word)
	if ok && start != nil && *start >= 0 {
		p.Start = start
	}
	return ok
}

var (
	kafkaHeader = regexp.MustCompile(`^(GROUP )?TOPIC PARTITION (LEADER-EPOCH )?CURRENT[- ]OFFSET LOG[- ]END[- ]OFFSET LAG( OWNER| CONSUMER-ID HOST CLIENT-ID)?$`)
	topicName   = regexp.MustCompile(`^[\w.-]+$`)
	// address is a host as Java prints it: /10.0.4.17, name/10.0.4.17 or /0:0:0:0:0:0:0:1.
	address      = regexp.MustCompile(`^([\w.-]*/)?(\d+\.\d+\.\d+\.\d+|\[?[0-9a-f]*:[0-9a-f]*:[0-9a-f:]+(%\w+)?\]?)$`)
	rocketHeader = regexp.MustCompile(`^#TOPIC #BROKER NAME #QID #BROKER OFFSET #CONSUMER OFFSET (#CLIENT IP )?#DIFF( #INFLIGHT)?( ?#LASTTIME)?$`)
)

type kafkaLayout struct {
	group, epoch bool
	// owner is the columns after LAG.
	owner string
}

func kafkaLayoutOf(columns string) (layout, error) {
	m := kafkaHeader.FindStringSubmatch(columns)
	if m == nil {
		return nil, fmt.Errorf("the header is not that of kafka-consumer-groups.sh --describe: %w", errDamaged)
	}
	return kafkaLayout{m[1] != "", m[2] != "", strings.TrimSpace(m[3])}, nil
}

// row finds the topic by the numbers after it, since the names around them may hold spaces.
func (l kafkaLayout) row(words []string) (row, bool) {
	if !l.group {
		return l.fromTopic(words)
	}
	for i := 1; i < len(words); i++ {
		if r, ok := l.fromTopic(words[i:]); ok {
			r.group = strings.Join(words[:i], " ")
			return r, !looksLikeRow(words[:i]) // Two rows on one line are no name.
		}
	}
	return row{}, false
}

func (l kafkaLayout) fromTopic(words []string) (r row, ok bool) {
	numbers := 2
	if l.epoch {
		numbers++
	}
	if len(words) < numbers+3 {
		return r, false
	}
	if slices.ContainsFunc(words[:numbers+3], func(w string) bool { return w != "-" }) {
		p, ok := offsets(words[1], words[numbers], words[numbers+1], words[numbers+2])
		if _, isEpoch := cell(words[2]); !ok || !isEpoch || !topicName.MatchString(words[0]) {
			return r, false
		}
		p.Topic, r.partition = words[0], &p
	}
	rest := words[numbers+3:]
	r.owners = l.owner != ""
	switch {
	case hasOffsets(rest):
		return r, false
	case l.owner == "":
		return r, len(rest) == 0
	case l.owner == "OWNER":
		if id := strings.Join(rest, " "); id != "none" && id != "-" && id != "unknown" {
			_, r.member.Host, _ = strings.Cut(id, "_/")
			r.member.ID = id
		}
		return r, true
	case slices.Equal(rest, []string{"-", "-", "-"}):
		return r, true
	}
	host := slices.IndexFunc(rest, address.MatchString)
	if host < 0 && len(rest) == 3 {
		host = 1
	}
	// A client ID may be empty, and then the member's ID begins with the dash that would follow it.
	if host < 1 || host == len(rest)-1 && rest[0][0] != '-' {
		return r, false
	}
	r.member = source.Member{ID: strings.Join(rest[:host], " "), Host: hostOf(rest[host]), ClientID: strings.Join(rest[host+1:], " ")}
	return r, true
}

type rocketLayout struct{ client, inFlight bool }

func rocketLayoutOf(columns string) (layout, error) {
	m := rocketHeader.FindStringSubmatch(columns)
	if m == nil {
		return nil, fmt.Errorf("the header is not that of mqadmin consumerProgress -g GROUP: %w", errDamaged)
	}
	return rocketLayout{m[1] != "", m[2] != ""}, nil
}

// row leaves out LastTime, which has no time zone, and so gives no age.
func (l rocketLayout) row(words []string) (r row, ok bool) {
	diff := 5
	if l.client {
		diff++
	}
	if len(words) <= diff || l.inFlight && len(words) <= diff+1 {
		return r, false
	}
	p, ok := offsets(words[2], words[4], words[3], words[diff])
	if ok && l.inFlight {
		p.InFlight, ok = cell(words[diff+1])
	}
	p.Topic = words[0]
	r = row{broker: words[1], partition: &p} // N/A is also what mqadmin prints when it has not asked the clients, or got no answer.
	if ip := words[5]; l.client && ip != "N/A" && ip != "NA" {
		r.member = source.Member{ID: ip, Host: ip}
	}
	return r, ok && !hasOffsets(words[diff+1:])
}
