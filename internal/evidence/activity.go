package evidence

import (
	"regexp"
	"slices"
	"strings"
)

const (
	causeIdle     = "threads_idle"
	causeSleeping = "threads_sleeping"
	causeLocked   = "threads_locked"
	causeIO       = "threads_blocked_io"
	causeBusy     = "threads_busy"
	causeDeadlock = "deadlock"
)

// activity is what a thread is doing: a cause, and words that follow "it is".
type activity struct{ cause, doing string }

// clients are the libraries that call something else, by what that is.
var clients = []struct {
	what     string
	prefixes []string
}{
	{"a connection from the database pool", strings.Fields(`com.zaxxer.hikari.pool.HikariPool.getConnection com.alibaba.druid.pool.DruidDataSource.getConnection
		org.apache.commons.dbcp2.PoolingDataSource.getConnection org.apache.tomcat.jdbc.pool.ConnectionPool.borrowConnection com.mchange.v2.resourcepool.`)},
	{"the database", strings.Fields(`java.sql. org.postgresql. com.mysql. org.mariadb. oracle.jdbc. oracle.net. com.microsoft.sqlserver. com.ibm.db2. com.mongodb.
		com.datastax. com.clickhouse. redis.clients. io.lettuce. org.redisson. org.hibernate. org.apache.ibatis. org.springframework.jdbc. org.jooq.`)},
	{"an HTTP call", strings.Fields(`sun.net.www. java.net.http. jdk.internal.net.http. java.net.HttpURLConnection. okhttp3. org.apache.http. org.apache.hc.
		feign. retrofit2. org.springframework.web.client. org.eclipse.jetty.client. org.glassfish.jersey.client. software.amazon. com.amazonaws.`)},
	{"a remote call", strings.Fields(`io.grpc. org.apache.dubbo. com.alibaba.dubbo. org.apache.thrift.`)},
	{"the broker", strings.Fields(`org.apache.kafka.clients.producer. org.apache.kafka.clients.consumer.KafkaConsumer.commit org.apache.rocketmq.remoting.`)},
}

var (
	// libraries are not the application, and neither are the clients.
	libraries = strings.Fields(`java. javax. jakarta. jdk. sun. com.sun. kotlin. kotlinx. scala. groovy. clojure. akka. org.apache. org.springframework.
		org.slf4j. ch.qos. io.netty. reactor. io.reactivex. io.micrometer. io.opentelemetry. io.confluent. io.github.resilience4j. io.vertx. okio.
		com.fasterxml. com.google. com.zaxxer. com.alibaba.druid. com.alibaba.fastjson com.mchange. org.mybatis. org.aspectj. org.eclipse. net.bytebuddy.`)
	polling = strings.Fields(`org.apache.kafka.clients.consumer.KafkaConsumer.poll org.apache.kafka.clients.consumer.KafkaShareConsumer.poll
		org.apache.rocketmq.client.consumer.DefaultLitePullConsumer.poll`)
	frameworks = strings.Fields(`org.apache.kafka.clients.consumer.KafkaConsumer. org.apache.kafka.clients.consumer.KafkaShareConsumer.
		org.apache.rocketmq.client.consumer.DefaultLitePullConsumer.poll org.springframework.kafka.listener. org.apache.kafka.streams.processor.internals.StreamThread.
		org.apache.kafka.connect.runtime.WorkerSinkTask. org.apache.rocketmq.client.impl.consumer.ConsumeMessage`)
	sockets = strings.Fields(`java.net.Socket java.net.PlainSocketImpl. java.net.Inet sun.nio.ch.NioSocketImpl. sun.nio.ch.Socket sun.nio.ch.Net. sun.nio.ch.SelectorImpl.`)
	parking = strings.Fields(`jdk.internal.misc.Unsafe.park java.lang.VirtualThread.park java.lang.Object.wait jdk.internal.vm.Continuation.yield`)
	files   = strings.Fields(`java.io.FileInputStream.read java.io.FileOutputStream.write java.io.RandomAccessFile. java.io.FileDescriptor.sync sun.nio.ch.FileChannelImpl.`)

	consumerName  = regexp.MustCompile(`ConsumeMessageThread|KafkaListenerEndpointContainer.*-C-\d+$|-StreamThread-\d+$`)
	consumerClass = regexp.MustCompile(`Consumer[\w$]*\.[\w$]+\(`)
	queueTake     = regexp.MustCompile(`^java\.util\.concurrent\.(\w+(Queue|Deque)\.(take|poll)|ThreadPoolExecutor\.getTask|ForkJoinPool\.awaitWork)`)
	queuePut      = regexp.MustCompile(`^java\.util\.concurrent\.\w+(Queue|Deque)\.(put|offer)`)
	lockMethod    = regexp.MustCompile(`^java\.util\.concurrent\.(locks\.\w+Lock(\$\w+)?\.(lock|tryLock)|Semaphore\.(acquire|tryAcquire))`)
	lockClass     = regexp.MustCompile(`Lock(\$\w+)?$|Semaphore`)
)

func startsWithAny(prefixes []string) func(string) bool {
	return func(frame string) bool {
		return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(frame, p) })
	}
}

func clientOf(frame string) string {
	for _, c := range clients {
		if startsWithAny(c.prefixes)(frame) {
			return c.what
		}
	}
	return ""
}

func isApplication(frame string) bool {
	return !startsWithAny(libraries)(frame) && clientOf(frame) == "" && !strings.Contains(frame, "$$") && !strings.Contains(frame, "$Proxy")
}

// own returns the place of the application's innermost frame, or the number of frames if it has none.
func (t *thread) own() int {
	if i := slices.IndexFunc(t.frames, isApplication); i >= 0 {
		return i
	}
	return len(t.frames)
}

// where is the application's innermost frame, or else the innermost of all.
func (t *thread) where() string { return t.frames[t.own()%len(t.frames)] }

func methodOf(frame string) string {
	method, _, _ := strings.Cut(frame, "(")
	return method
}

func (t *thread) activity() activity {
	// Only what the application has called says what the thread waits for.
	called := t.frames[:t.own()]
	in := func(prefixes ...string) bool { return slices.ContainsFunc(called, startsWithAny(prefixes)) }
	client := ""
	if i := slices.IndexFunc(called, func(frame string) bool { return clientOf(frame) != "" }); i >= 0 {
		client = clientOf(called[i])
	}
	waiting := strings.HasSuffix(t.state, "WAITING") || t.state == "" && startsWithAny(parking)(t.frames[0])
	switch {
	case t.state == "BLOCKED":
		return activity{causeLocked, "waiting for a lock"}
	case in(polling...):
		return activity{causeIdle, "in poll, waiting for the broker"}
	case in("java.lang.Thread.sleep"), len(called) > 0 && strings.HasPrefix(called[len(called)-1], "java.util.concurrent.locks.LockSupport.parkNanos"):
		return activity{causeSleeping, "asleep"}
	case waiting && (lockClass.MatchString(t.wantsClass) || t.wants == "" && slices.ContainsFunc(called, lockMethod.MatchString)) && !strings.Contains(client, "pool"):
		return activity{causeLocked, "waiting for a lock"}
	case client != "" && (waiting || in(sockets...)):
		return activity{causeIO, "waiting for " + client}
	case slices.ContainsFunc(called, queueTake.MatchString), in("java.net.ServerSocket.accept", "sun.nio.ch.ServerSocketChannelImpl.accept"):
		return activity{causeIdle, "waiting for work"}
	case in(sockets...):
		return activity{causeIO, "waiting on a socket"}
	case in(files...):
		return activity{causeIO, "waiting on a file or a pipe"}
	case waiting && slices.ContainsFunc(called, queuePut.MatchString):
		return activity{causeLocked, "waiting for room in a full queue"}
	case waiting:
		return activity{causeLocked, "waiting for another thread"}
	case t.state == "":
		return activity{causeBusy, "computing or blocked on a monitor (the dump has no states)"}
	}
	return activity{causeBusy, "computing"}
}

func (t *thread) key() string { return t.name + "\x00" + t.id }

// consumers returns the keys of the threads that consume. guessed means that none
// could be told from the rest, so that these are all that run the application's code.
func consumers(dumps []Dump, pattern *regexp.Regexp) (keys map[string]bool, guessed bool) {
	keys = map[string]bool{}
	pick := func(is func(*thread) bool) {
		for _, d := range dumps {
			for _, t := range d.threads {
				if is(t) {
					keys[t.key()] = true
				}
			}
		}
	}
	if pattern != nil {
		pick(func(t *thread) bool {
			return pattern.MatchString(t.name) || slices.ContainsFunc(t.frames, pattern.MatchString)
		})
		return keys, false
	}
	// A plain client's thread shows nothing of Kafka while it handles a record. It
	// is known by the method that others poll from, or by a name.
	loops := map[string]bool{}
	pick(func(t *thread) bool {
		if i := slices.IndexFunc(t.frames, startsWithAny(polling)); i >= 0 {
			if caller := slices.IndexFunc(t.frames[i:], isApplication); caller >= 0 {
				loops[methodOf(t.frames[i+caller])] = true
			}
		}
		return consumerName.MatchString(t.name) || slices.ContainsFunc(t.frames, startsWithAny(frameworks))
	})
	// A main thread that only waits for the others to end does none of the work.
	works := func(t *thread) bool {
		return t.own() < len(t.frames) && (t.name != "main" || t.activity().doing != "waiting for another thread")
	}
	pick(func(t *thread) bool {
		return works(t) && (strings.Contains(strings.ToLower(t.name), "consum") || slices.ContainsFunc(t.frames, func(frame string) bool {
			return loops[methodOf(frame)] || t.name != "main" && consumerClass.MatchString(frame) && isApplication(frame)
		}))
	})
	if len(keys) > 0 {
		return keys, false
	}
	pick(works)
	return keys, true
}
