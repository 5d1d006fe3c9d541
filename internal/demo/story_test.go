package demo

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/demo/orders"
)

// The whole story is played in package e2e, where it cannot be made to lose an order.
func TestCheckFailsWhenAnOrderIsMissing(t *testing.T) {
	var story strings.Builder
	in := &incident{
		narrator: newNarrator(&story),
		topic:    orders.Topic{Orders: orders.NewGenerator(orders.Spec{})},
		service:  &orders.Service{Inventory: orders.NewInventory()},
	}
	require.NoError(t, in.service.Apply("first", in.topic.Orders.Next().Value))
	in.topic.Orders.Next()

	in.showStock()
	err := in.check("")
	if err == nil || !strings.Contains(err.Error(), "applied 1 of 2 orders") {
		t.Errorf("got %v, want the missing order", err)
	}
	if s := story.String(); !strings.Contains(s, "DIFFERS") || strings.Contains(s, "matches") {
		t.Errorf("the story hides it:\n%s", s)
	}
}
