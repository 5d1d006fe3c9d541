package rocketmq

import (
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/internal/text"
)

// Coverage says, for a terminal, which brokers were listed when the source was opened. A name
// server forgets one that is down, so only a person can tell for sure that none is left out.
func (s *Source) Coverage() string {
	said := "The name servers list " + brokerNames(s.listed) + "."
	if absent := absentFrom(s.listed); len(absent) > 0 {
		said += " POSSIBLY DOWN: " + text.Safe(text.List(absent, 20)) + ". The queues of a broker that is down are left out."
	} else {
		said += " A broker that is down is not listed, and its queues are left out."
	}
	if acting := slices.DeleteFunc(slices.Clone(s.listed), func(b rocketconn.Broker) bool { return !b.Acting }); len(acting) > 0 {
		said += " A replica acts for the master of " + brokerNames(acting) + ", and may lack its last messages: look at the lag again when the master is back."
	}
	if s.hasProxy {
		said += " The cluster has a proxy, whose consumers show only while they ask for messages or commit: stop the application before a claim, even if it is stuck."
	}
	return said
}

func brokerNames(brokers []rocketconn.Broker) string {
	names := lo.Map(brokers, func(b rocketconn.Broker, _ int) string { return b.Name })
	if len(names) == 0 {
		return "no broker"
	}
	return text.Safe(text.List(names, 20))
}

// absentFrom names the brokers that have no master, or that leave a gap in the usual names: broker-a onward, or broker-1.
func absentFrom(brokers []rocketconn.Broker) (absent []string) {
	var usual []string
	for letter := 'a'; letter <= 'z'; letter++ {
		usual = append(usual, fmt.Sprintf("broker-%c", letter))
	}
	letters := len(usual)
	for n := 1; n < 100; n++ {
		usual = append(usual, fmt.Sprint("broker-", n))
	}
	for _, b := range brokers {
		if b.Master == "" {
			absent = append(absent, b.Name)
		}
		first, at := 0, slices.Index(usual, b.Name)
		if at >= letters {
			first = letters
		}
		for _, name := range usual[first:max(first, at)] {
			if !slices.ContainsFunc(brokers, func(other rocketconn.Broker) bool { return other.Name == name }) {
				absent = append(absent, name)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(absent)))
}
