package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/spillway/spillway/internal/broker/redis/redisconn"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/redistarget"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kafka"
	"github.com/spillway/spillway/source/redis"
)

const (
	redisPasswordVariable = "SPILLWAY_REDIS_PASSWORD"
	redisIdleVariable     = "SPILLWAY_REDIS_IDLE"
)

func init() {
	logging.Disable() // The client would write over the progress line what its errors say anyway.
	for _, scheme := range []string{"redis", "rediss"} {
		sources[scheme], targets[scheme] = openRedis, newRedisTarget
	}
}

func openRedis(ctx context.Context, op *opener, address string, _ fetchFlags) (source.Source, error) {
	conn, stream, err := redis.ParseAddress(address)
	if err != nil {
		return nil, errkind.Usage("-b: %v", err)
	} else if stream != "" {
		return nil, errkind.Usage("-b takes only the server and the database's number: name the stream with -t")
	}
	op.remindOfLogin(conn.Password, redisPasswordVariable)
	if err := op.secureRedis(&conn); err != nil {
		return nil, err
	}
	c := redis.Config{Connection: conn}
	if idle := os.Getenv(redisIdleVariable); idle != "" {
		if c.Idle, err = time.ParseDuration(idle); err != nil || c.Idle < time.Millisecond {
			return nil, errkind.Usage("%s must be a length of time, such as 30s or 5m", redisIdleVariable)
		}
	}
	return redis.Open(ctx, c)
}

// secureRedis adds the source's TLS, and the password if the address has none.
func (op *opener) secureRedis(conn *redis.Connection) error {
	conn.Password = cmp.Or(conn.Password, os.Getenv(redisPasswordVariable))
	if conn.User != "" && conn.Password == "" { // The client would go on as the default user.
		return errkind.Usage("the Redis address has a user and no password: set %s", redisPasswordVariable)
	}
	secured, err := secure(kafka.Connection{}, "--command-config", op.settings.security.file, op.settings.security.override)
	if err == nil && secured.SASL != nil {
		return errkind.Usage("Redis has no SASL: put the user in the address, and set %s", redisPasswordVariable)
	}
	conn.TLS = cmp.Or(secured.TLS, conn.TLS)
	return err
}

func newRedisTarget(op *opener, flag, address string) (target.Target, error) {
	conn, stream, err := redis.ParseAddress(address)
	if err != nil {
		return nil, err
	}
	o := &op.settings.security
	from, _, _ := redis.ParseAddress(op.settings.brokerOf(o.spill)) // A source of another kind has no server.
	if conn.Server == from.Server {
		if conn.TLS = cmp.Or(conn.TLS, from.TLS); conn.Password == "" && (conn.User == "" || conn.User == from.User) {
			conn.User, conn.Password = from.User, from.Password
		}
		if err := op.secureRedis(&conn); err != nil {
			return nil, err
		}
	} else if conn.Password == "" && (conn.User != "" || os.Getenv(redisPasswordVariable) != "") || o.anyFlag() {
		op.out.notify(fmt.Sprintf("%s names another address than the source's, so it gets neither the source's TLS nor its login.", flag))
	}
	if conn.TLS, err = o.targetTLS(flag, conn.TLS); err != nil {
		return nil, err
	}
	if force, _ := op.settings.cmd.Flags().GetBool("force"); !force && from.Server != "" && conn.DB == from.DB { // A command without the flag cannot be forced.
		if err := op.checkRedisTarget(flag, from, conn, stream); err != nil {
			return nil, err
		}
	}
	return redistarget.New(conn, stream)
}

// checkRedisTarget refuses the spill's own stream. A server has many addresses, and every node of a cluster leads to the same streams.
func (op *opener) checkRedisTarget(flag string, from, to redis.Connection, stream string) error {
	own, err := op.readsStream(cmp.Or(op.settings.security.spill, &store.Spill{Group: op.settings.group}), stream)
	if err != nil || !own {
		return err
	}
	if from.Server != to.Server {
		if err = op.secureRedis(&from); err == nil {
			own, err = sameRedis(op.settings.cmd.Context(), from, to, stream)
		}
		if err != nil {
			return fmt.Errorf("%s has the name of the spill's own source stream %s, and whether it is on another server cannot be told: %w. If it is, add --force", flag, text.Safe(stream), err)
		} else if !own {
			return nil
		}
	}
	return fmt.Errorf("%s is the spill's own source stream %s. Entries written there would follow newer ones, and every other group would see them twice. Choose another stream, or add --force", flag, text.Safe(stream))
}

// sameRedis reports whether two connections find a stream on the same server.
func sameRedis(ctx context.Context, a, b redis.Connection, stream string) (bool, error) {
	var ids []string
	for _, conn := range []redis.Connection{a, b} {
		nodes := redisconn.Settings(conn).Nodes()
		id, err := nodes.RunID(ctx, stream)
		if err := cmp.Or(err, nodes.Close()); err != nil {
			return false, fmt.Errorf("at %s: %w", nodes.Address(), err)
		}
		ids = append(ids, id)
	}
	return ids[0] == ids[1], nil
}

// readsStream reports whether the spill is drained from the stream, or is about to be.
func (op *opener) readsStream(sp *store.Spill, stream string) (bool, error) {
	ctx := op.settings.cmd.Context()
	if _, own, err := op.sourceTopic(ctx, sp, stream); own || err != nil || sp.ID != 0 || len(op.settings.topics) > 0 {
		return own, err
	}
	src, err := op.openSource(ctx, sp, fetchFlags{})
	counter, ok := src.(source.Counter)
	if !ok || err != nil {
		return false, err
	}
	backlogs, err := counter.Backlog(ctx, sp.Group, []string{stream})
	if errors.As(err, new(*source.UnknownTopicError)) {
		return false, nil
	} else if err != nil { // The stream may only lack the group, which a count of all streams shows.
		var all []string
		if all, err = src.Topics(ctx); err == nil {
			backlogs, err = counter.Backlog(ctx, sp.Group, all)
		}
	}
	if err != nil {
		return false, fmt.Errorf("whether stream %s is among those to be drained cannot be told: %w", text.Safe(stream), err)
	}
	for p := range backlogs {
		if p.Topic == stream {
			return true, nil
		}
	}
	return false, nil
}
