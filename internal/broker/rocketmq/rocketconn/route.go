package rocketconn

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	getBrokerConfig = 26
	getRoute        = 105
	getCluster      = 106
	writable        = 2
)

// Broker is a broker name, and a topic's queues on it.
type Broker struct {
	Name string
	// Master is its address, or empty while only replicas are up and none acts for it.
	Master string
	// Acting means that Master is such a replica. Only [Client.Brokers] can tell.
	Acting                  bool
	ReadQueues, WriteQueues int
}

type brokerData struct {
	BrokerName         string
	BrokerAddrs        map[int64]string
	EnableActingMaster bool
}

// broker gives a missing master's place to the replica with the lowest ID, as a name server does in a route and nowhere else.
func (d brokerData) broker(name string) Broker {
	b := Broker{Name: name, Master: d.BrokerAddrs[0]}
	if b.Master == "" && d.EnableActingMaster && len(d.BrokerAddrs) > 0 {
		b.Master, b.Acting = d.BrokerAddrs[slices.Min(slices.Collect(maps.Keys(d.BrokerAddrs)))], true
	}
	return b
}

// AskNames makes a request of each name server in turn until one answers it, and
// decodes the answer. It returns false if all that answered lack the topic.
func (c *Client) AskNames(ctx context.Context, code int, fields Fields, into any) (found bool, err error) {
	first := int(c.answered.Load())
	names, answered := c.NameServers, false
	err = errors.New("no name server is named")
	for i := range names {
		at := (first + i) % len(names)
		var answer *Frame
		if answer, err = c.Call(ctx, names[at], code, fields, nil, noTopic); err != nil {
			continue
		}
		answered = true
		if answer.Code == 0 { // One that has just started knows no topic yet.
			c.answered.Store(int64(at))
			return true, Decode(answer.Body, into)
		}
	}
	if answered {
		return false, nil
	}
	return false, err
}

// Brokers returns the brokers that the name servers know, by name.
func (c *Client) Brokers(ctx context.Context) (brokers []Broker, err error) {
	var cluster struct{ BrokerAddrTable map[string]brokerData }
	_, err = c.AskNames(ctx, getCluster, nil, &cluster)
	for name, b := range cluster.BrokerAddrTable {
		brokers = append(brokers, b.broker(name))
	}
	slices.SortFunc(brokers, byName)
	return brokers, err
}

// PreferFullest has the name server that knows the most brokers asked first. They
// do not talk to each other, and one that has just started learns of brokers one by one.
func (c *Client) PreferFullest(ctx context.Context) {
	if len(c.NameServers) < 2 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	known := make([]int, len(c.NameServers))
	var asking sync.WaitGroup
	for i, addr := range c.NameServers {
		asking.Go(func() {
			var cluster struct{ BrokerAddrTable map[string]brokerData }
			if err := c.Ask(ctx, addr, getCluster, nil, &cluster); err == nil {
				known[i] = 1 + len(cluster.BrokerAddrTable)
			}
		})
	}
	asking.Wait()
	c.answered.Store(int64(slices.Index(known, slices.Max(known))))
}

// Route returns the brokers that hold a topic, by name.
func (c *Client) Route(ctx context.Context, topic string) (brokers []Broker, err error) {
	var route struct {
		BrokerDatas []brokerData
		QueueDatas  []struct {
			BrokerName                          string
			ReadQueueNums, WriteQueueNums, Perm int
		}
	}
	if found, err := c.AskNames(ctx, getRoute, Fields{"topic": topic}, &route); err != nil {
		return nil, err
	} else if !found {
		return nil, &source.UnknownTopicError{Topic: topic}
	}
	for _, q := range route.QueueDatas {
		b := Broker{Name: q.BrokerName, ReadQueues: q.ReadQueueNums}
		if q.Perm&writable != 0 {
			b.WriteQueues = q.WriteQueueNums
		}
		for _, data := range route.BrokerDatas {
			if data.BrokerName == b.Name {
				b.Master = data.BrokerAddrs[0]
			}
		}
		brokers = append(brokers, b)
	}
	slices.SortFunc(brokers, byName)
	return brokers, nil
}

func byName(a, b Broker) int { return strings.Compare(a.Name, b.Name) }

// Decode reads the body of an answer. That is JSON, except that a key may be a
// number or a flat object: either arrives as a string that holds its text.
func Decode(body []byte, into any) error {
	out := make([]byte, 0, len(body)+len(body)/4)
	var opened []int // where in out the open objects start
	start := 0       // where in out the latest value starts
	for i := 0; i < len(body); i++ {
		switch c := body[i]; c {
		case '"':
			end := i + 1
			for ; end < len(body)-1 && body[end] != '"'; end++ {
				if body[end] == '\\' {
					end++
				}
			}
			out, i = append(out, body[i:min(end+1, len(body))]...), end
		case '{':
			opened, out = append(opened, len(out)), append(out, c)
			start = len(out)
		case ',':
			out = append(out, c)
			start = len(out)
		case '}':
			out = append(out, c)
			if len(opened) > 0 {
				start, opened = opened[len(opened)-1], opened[:len(opened)-1]
			}
		case ':':
			if key := bytes.TrimSpace(out[start:]); len(key) > 0 && key[0] != '"' {
				quoted, _ := json.Marshal(string(key)) // A string always has a form.
				out = append(out[:start], quoted...)
			}
			out = append(out, c)
		default:
			out = append(out, c)
		}
	}
	if err := json.Unmarshal(out, into); err != nil {
		return fmt.Errorf("the server's answer cannot be read: %w", err)
	}
	return nil
}

var reservedHours = regexp.MustCompile(`(?m)^fileReservedTime=(\d{1,6})\s*$`)

// Retention returns how long the broker keeps a message, consumed or not. One whose disk is filling deletes sooner.
func (c *Client) Retention(ctx context.Context, addr string) (time.Duration, error) {
	answer, err := c.Call(ctx, addr, getBrokerConfig, nil, nil)
	if err != nil {
		return 0, err
	}
	match := reservedHours.FindSubmatch(answer.Body)
	if match == nil {
		return 0, fmt.Errorf("the broker at %s does not give its fileReservedTime", text.Safe(addr))
	}
	hours, _ := strconv.Atoi(string(match[1])) // The pattern admits only a number.
	return time.Duration(hours) * time.Hour, nil
}
