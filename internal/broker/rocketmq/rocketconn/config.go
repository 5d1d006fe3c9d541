package rocketconn

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/spillway/spillway/internal/text"
)

const getBrokerConfig = 26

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
