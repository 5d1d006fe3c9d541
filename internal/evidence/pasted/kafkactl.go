package pasted

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/source"
)

var (
	kafkactlHeader = regexp.MustCompile(`^TOPIC PARTITION NEWEST_OFFSET (OLDEST_OFFSET CONSUMER_OFFSET LEAD|CONSUMER_OFFSET) LAG$`)
	partitionList  = regexp.MustCompile(`^\d{1,9}(,\d{1,9})*$`)
)

// kafkactlLayout is the first table of kafkactl describe consumer-group.
type kafkactlLayout struct{ oldest bool }

func kafkactlLayoutOf(columns string) (layout, error) {
	m := kafkactlHeader.FindStringSubmatch(columns)
	if m == nil {
		return nil, fmt.Errorf("the header is not that of kafkactl describe consumer-group: %w", errDamaged)
	}
	return kafkactlLayout{m[1] != "CONSUMER_OFFSET"}, nil
}

func (l kafkactlLayout) row(words []string) (r row, ok bool) {
	columns, committed := 5, 3
	if l.oldest {
		columns, committed = 7, 4
	}
	if len(words) != columns || !topicName.MatchString(words[0]) {
		return r, false
	}
	p, ok := offsets(words[1], words[committed], words[2], words[columns-1])
	p.Topic = words[0]
	return row{partition: &p}, ok && (!l.oldest || setStart(&p, words[3]))
}

// kafkactlMembers is its second table, with a row for each topic of each member. A member has no ID there.
type kafkactlMembers struct {
	instance bool
	// seen counts the rows of a host, client and topic. Each is another member's.
	seen map[string]int
}

func kafkactlMembersOf(columns string) (layout, error) {
	if strings.Replace(columns, " GROUP_INSTANCE_ID", "", 1) != "CLIENT_HOST CLIENT_ID TOPIC ASSIGNED_PARTITIONS" {
		return nil, fmt.Errorf("the header is not that of kafkactl's table of members: %w", errDamaged)
	}
	return kafkactlMembers{strings.Contains(columns, "INSTANCE"), map[string]int{}}, nil
}

func (l kafkactlMembers) row(words []string) (r row, ok bool) {
	n := len(words)
	if n < 3 || !partitionList.MatchString(words[n-1]) || !topicName.MatchString(words[n-2]) {
		return r, false
	}
	key := strings.Join(words[:n-1], " ")
	l.seen[key]++
	client, host := strings.Join(words[1:n-2], " "), hostOf(words[0])
	r.member = source.Member{ID: fmt.Sprintf("%s@%s#%d", client, host, l.seen[key]), ClientID: client, Host: host}
	if l.instance && n == 5 {
		r.member.ClientID = words[1]
	}
	for number := range strings.SplitSeq(words[n-1], ",") {
		i, _ := strconv.ParseInt(number, 10, 32) // The pattern admits only what fits.
		r.assigned = append(r.assigned, spillway.Partition{Topic: words[n-2], Number: int32(i)})
	}
	return r, true
}
