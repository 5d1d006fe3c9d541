package broker

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/lag/plan"
)

// A method with a wrong signature would only leave the driver without that interface, so this names the interfaces too.
func TestEachDriverIsComplete(t *testing.T) {
	assert.Equal(t, slices.Compact(Schemes()), Schemes(), "a scheme has two drivers")
	for _, d := range drivers {
		info := d.Info()
		t.Run(info.Name, func(t *testing.T) {
			assert.Contains(t, plan.Systems(), info.Name)
			assert.NotEmpty(t, info.Schemes)
			for _, scheme := range info.Schemes {
				assert.Equal(t, info.Name, NameOf(scheme+"://host"))
			}
			assert.NotContains(t, []string{info.Topic, info.Cluster, info.Guard.Relation, info.Guard.Harm}, "")

			assert.Equal(t, slices.Contains([]string{"kafka", "rocketmq", "redis"}, info.Name), info.NoPeek == "", "only these can be read without harm")

			login := info.Login
			_, authenticates := d.(driver.Authenticator)
			for _, has := range []bool{len(login.Variables) > 0, len(login.Replacements) > 0, login.NoSASL != ""} {
				assert.Equal(t, authenticates, has, "an Authenticator, and nothing else, has Variables, Replacements and NoSASL")
			}
			assert.Equal(t, login.NoSettings == "", login.NoTargetSettings == "")
			_, matches := d.(driver.TopicMatcher)
			assert.Equal(t, info.Name == "pulsar", matches)

			address := info.Schemes[0] + "://eu-west-1/orders"
			to, err := d.Parse(address, true)
			assert.NoError(t, err)
			assert.Equal(t, "orders", to.Topic, "the guard needs the topic")
			assert.Equal(t, info.Regional, len(to.Servers) == 0, "the login rule needs the servers")
			if from, err := d.Parse(address, false); err == nil && from.Topic != "" {
				assert.NotEmpty(t, info.AddressHolds)
			}
		})
	}
}
