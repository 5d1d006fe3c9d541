package pasted

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/spillway/spillway/lag"
)

const today = `
GROUP           TOPIC           PARTITION  CURRENT-OFFSET  LOG-END-OFFSET  LAG             CONSUMER-ID     HOST            CLIENT-ID
shop            orders          1          100             1350            1250            app-1-9f2c      /10.0.4.17      app-1
shop            orders          0          7               10              3               app-2-77aa      /10.0.4.18      app-2
`

const (
	todayRead    = "shop: orders:0=3@10.0.4.18 orders:1=1250@10.0.4.17 total 1253, consumers 2;"
	middleHeader = "TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG CONSUMER-ID HOST CLIENT-ID\n"
	rocket       = `RocketMQLog:WARN No appenders could be found for logger.
#Topic       #Broker Name  #QID  #Broker Offset  #Consumer Offset  #Client IP  #Diff  #Inflight  #LastTime
%RETRY%shop  broker-a      0     5               6                 N/A         -1     0          N/A
orders       broker-a      0     900             100               10.0.4.17   800    32         2026-12-25 03:00:00
orders       broker-b      0     50              10                10.0.4.17   40     0          2026-12-25 03:00:00

Consume TPS: 12.50
Consume Diff Total: 839
Consume Inflight Total: 32
`
)

const (
	rpk = `GROUP                  my shop
COORDINATOR-NODE       1
COORDINATOR-PARTITION  __consumer_offsets/7
STATE                  Stable
BALANCER               range
MEMBERS                3
TOTAL-LAG              1290

TOPIC   PARTITION  CURRENT-OFFSET  LOG-START-OFFSET  LOG-END-OFFSET  LAG   MEMBER-ID                                       CLIENT-ID  HOST
orders  0          100             200               1350            1250  app (go)-11111111-2222-3333-4444-555555555555   app (go)   10.0.4.17
orders  1          -               10                50              40    app-2                                           app        /10.0.4.18
orders  2          0               0                 0               -
`
	kafkactl = `$ kafkactl describe consumer-group shop
TOPIC      PARTITION     NEWEST_OFFSET     OLDEST_OFFSET     CONSUMER_OFFSET     LEAD     LAG
orders     0             1350              0                 100                 100      1250
orders     1             50                10                -1                  -11      51
orders     2             30                10                20                  10       10

CLIENT_HOST     CLIENT_ID     GROUP_INSTANCE_ID     TOPIC      ASSIGNED_PARTITIONS
/10.0.4.17      sarama                              orders     0,1
/10.0.4.17      sarama                              orders     2
`
	rpkRead = "my shop: orders:0=1250@10.0.4.17 orders:1=?@10.0.4.18 orders:2=0 total 1250, consumers 3;"
)

var tables = map[string]string{
	rpk: rpkRead,
	rpk + "\nGROUP audit\nCOORDINATOR 0\nSTATE Empty\nBALANCER\nMEMBERS 0\nTOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG MEMBER-ID CLIENT-ID HOST\norders 0 5 9 4": rpkRead + "audit: orders:0=4 total 4, consumers 0;",
	"TOPIC PARTITION CURRENT-OFFSET LOG-START-OFFSET LOG-END-OFFSET LAG MEMBER-ID INSTANCE-ID CLIENT-ID HOST ERROR\n" +
		"orders 0 5 0 9 4 app-1 pod-0 app 10.0.4.17\norders 1 5 -1 -1 -1 NOT_LEADER_FOR_PARTITION: no leader": ": orders:0=4@10.0.4.17 orders:1=? total 4, consumers 1;",
	kafkactl: "shop: orders:0=1250@10.0.4.17 orders:1=?@10.0.4.17 orders:2=10@10.0.4.17 total 1260, consumers 2;",
	"TOPIC PARTITION NEWEST_OFFSET CONSUMER_OFFSET LAG\norders 0 9 5 4": ": orders:0=4 total 4, consumers ?;",
	strings.ReplaceAll(rocket, "10.0.4.17", "N/A"):                      "shop: %RETRY%shop:0=0 orders@broker-a:0=800 orders@broker-b:0=40 total 840, consumers ?;",
	today: todayRead,
	"GROUP TOPIC PARTITION LEADER-EPOCH CURRENT-OFFSET LOG-END-OFFSET LAG\nmy shop 1 orders 1 - - 0 -":                  "my shop 1: orders:1=? total 0, consumers ?;",
	"$ kafka-consumer-groups.sh --describe --group shop\n[2026-12-25 03:00:00,123] WARN slow\n" + today + "ops@box:~$ ": todayRead,
	strings.ReplaceAll(today, "\n", "\r\n"):                                                                     todayRead,
	strings.ReplaceAll(today, "\n", "\r"):                                                                       todayRead,
	strings.ReplaceAll(today, "  ", "\t"):                                                                       todayRead,
	strings.ReplaceAll(today, " ", "\u00a0"):                                                                    todayRead,
	strings.ReplaceAll(today, "\n", "\n> "):                                                                     todayRead,
	strings.ReplaceAll(today, "\n", "\x1b[0m\n"):                                                                todayRead,
	strings.ReplaceAll(today, "100             1350            1250", "1 2 1") + today:                          todayRead,
	today + "\nGROUP COORDINATOR (ID) ASSIGNMENT-STRATEGY STATE #MEMBERS\nshop kafka:9092 (1) range Stable 2\n": todayRead,
	today + "shop - - - - - app-3-0000 /10.0.4.19 app-3\n":                                                      strings.Replace(todayRead, "consumers 2", "consumers 3", 1),
	today + "\nConsumer group 'audit' has no active members.\n\nGROUP " + middleHeader + "audit orders 0 - 10 - - - -\naudit orders 1 9 8 -1 - - -": todayRead +
		"audit: orders:0=? orders:1=0 total 0, consumers 0;",
	"GROUP TOPIC PARTITION LEADER-EPOCH CURRENT-OFFSET LOG-END-OFFSET LAG CONSUMER-ID HOST CLIENT-ID\nmy shop 2 7 0 - 5 9 4 my app-1 /0:0:0:0:0:0:0:1 my app":             "my shop 2: 7:0=4@0:0:0:0:0:0:0:1 total 4, consumers 1;",
	"Note: This will not show information about old Zookeeper-based consumers.\nWarning: Consumer group 'shop' is rebalancing.\n" + middleHeader + "orders 0 5 9 4 - - -": "shop: orders:0=4 total 4, consumers ?;",
	"GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG OWNER\nshop orders 0 unknown 9 unknown c-1_/10.0.4.17\nshop orders 1 5 9 4 none":                             "shop: orders:0=?@10.0.4.17 orders:1=4 total 4, consumers 1;",
	"GROUP, TOPIC, PARTITION, CURRENT OFFSET, LOG END OFFSET, LAG, OWNER\nshop, orders, 0, 5, 9, 4, c-1_/10.0.4.17":                                                       "shop: orders:0=4@10.0.4.17 total 4, consumers 1;",
	rocket: "shop: %RETRY%shop:0=0 orders@broker-a:0=800@10.0.4.17 orders@broker-b:0=40@10.0.4.17 total 840, consumers 1;",
	"#Topic #Broker Name #QID #Broker Offset #Consumer Offset #Diff #LastTime\norders a 3 9 5 4 N/A\n\nDiff Total: 4": ": orders:3=4 total 4, consumers ?;",
}

func brief(reports []lag.Report) (s string) {
	for _, r := range reports {
		s += r.Group + ":"
		for _, p := range r.Partitions {
			s += fmt.Sprintf(" %s:%d=%s", p.Topic, p.Number, known(p.Lag))
			if p.Host != "" {
				s += "@" + p.Host
			}
		}
		s += fmt.Sprintf(" total %d, consumers %s;", r.Lag, known(r.Consumers))
	}
	return s
}

func known[T any](p *T) string {
	if p == nil {
		return "?"
	}
	return fmt.Sprint(*p)
}

func TestLayouts(t *testing.T) {
	for table, want := range tables {
		saved, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(table)
		for _, input := range []string{table, saved} {
			if reports, err := Parse(strings.NewReader(input)); err != nil || brief(reports) != want {
				t.Errorf("%s\n got %s (%v)\nwant %s", table, brief(reports), err, want)
			}
		}
	}
	if reports, system, err := ParseSystem(strings.NewReader(rocket)); err != nil || system != "rocketmq" || known(reports[0].ConsumeRate) != "12.5" {
		t.Errorf("got %s, %+v, %v", system, reports, err)
	}
}

func TestRefusals(t *testing.T) {
	for input, want := range map[string]string{
		"":                                                       "no rows",
		`{"lag": 5}`:                                             "no rows",
		"\x1f\x8b\x08\x00\x00":                                   "binary",
		"shop orders 0 7 10 3 - - -":                             "no header",
		strings.Replace(today, "1250", "125", 1):                 "line 3: the row does not fit",
		today + "shop orders 0 7 10 3 - - -":                     "twice",
		rpk[:strings.Index(rpk, "orders  1")]:                    "add up to 1250",
		rpk[:strings.Index(rpk, "TOPIC")]:                        "without -s",
		"GROUP shop\nCOORDINATOR 1\nERROR denied":                "could not describe group shop",
		strings.Replace(kafkactl, "1250", "125", 1):              "line 3: the row does not fit",
		today + rocket:                                           "mixes",
		strings.Replace(rocket, "839", "939", 1):                 "add up to 839",
		strings.Repeat(middleHeader+"orders 0 5 9 4 - - -\n", 2): "do not name their groups",
		strings.Repeat("x", maxLine+1):                           "longer than",
		strings.Repeat("x\n", MaxSize/2+1):                       "larger than the limit",
	} {
		if _, err := Parse(strings.NewReader(input)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.200q: got %v, want %q", input, err, want)
		}
	}
}

func TestOffsetsOutsideTheLog(t *testing.T) {
	for table, want := range map[string]string{
		middleHeader + "orders 0 9000 40 -8960 - - -":             "is past the end of orders:0.",
		middleHeader + "orders 0 9003 9000 -3 - - -":              "a little past the end of 1 partition",
		strings.Replace(rpk, "2          0 ", "2          7 ", 1): "is past the end of orders:2.",
		rpk: "LOST: the lag includes 100 offsets",
	} {
		reports, err := Parse(strings.NewReader(table))
		if err != nil || !strings.Contains(strings.Join(reports[0].Notes, " "), want) {
			t.Errorf("%s\n got %+v (%v)\nwant %s", table, reports, err, want)
		}
	}
}

// At every width of terminal, a table is read rightly or refused.
func TestNarrowTerminals(t *testing.T) {
	for _, table := range []string{today, rocket, rpk, kafkactl} {
		for width := 1; width < 150; width++ {
			var cut, wrapped string
			for line := range strings.SplitSeq(table, "\n") {
				cut += line[:min(width, len(line))] + "\n"
				for ; len(line) > width; line = line[width:] {
					wrapped += line[:width] + "\n"
				}
				wrapped += line + "\n"
			}
			whole, _ := Parse(strings.NewReader(table))
			for _, damaged := range []string{cut, wrapped} {
				reports, err := Parse(strings.NewReader(damaged))
				if err == nil && (reports[0].Lag != whole[0].Lag || reports[0].Consumers != nil && *reports[0].Consumers != *whole[0].Consumers) {
					t.Errorf("misread as %s:\n%s", brief(reports), damaged)
				}
			}
		}
	}
}

func TestPasteThatEndsEarly(t *testing.T) {
	for end := strings.LastIndex(today, "shop") + 1; end < len(today); end++ {
		if reports, err := Parse(strings.NewReader(today[:end])); err == nil && brief(reports) != todayRead {
			t.Errorf("misread as %s:%s", brief(reports), today[:end])
		}
	}
}

func FuzzParse(f *testing.F) {
	for table := range tables {
		f.Add(table)
	}
	f.Fuzz(func(t *testing.T, input string) {
		reports, err := Parse(strings.NewReader(input))
		if (err == nil) == (len(reports) == 0) {
			t.Fatalf("%d reports, and %v", len(reports), err)
		}
		for _, r := range reports {
			for _, p := range r.Partitions {
				if p.Lag != nil && (*p.Lag != max(0, *p.End-*p.Committed) || *p.Lag > r.Lag) {
					t.Errorf("%s: the lag of %+v is not its offsets'", brief(reports), p)
				}
			}
		}
	})
}
