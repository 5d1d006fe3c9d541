// Package sqs is the driver for Amazon SQS.
package sqs

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spillway/spillway/internal/broker/awsconn"
	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/broker/sqs/sqsconn"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/sqstarget"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/sqs"
)

const noSettings = "SQS takes none of Spillway's TLS or SASL settings: it has AWS's usual credentials, and a private authority goes in AWS_CA_BUNDLE"

// Driver is a [driver.Driver].
type Driver struct{}

func (Driver) Info() driver.Info {
	return driver.Info{
		Name: "sqs", Schemes: []string{"sqs"}, Topic: "queue", Cluster: "region", AddressHolds: "the region", Regional: true, KeepsPointers: true,
		NoPeek: "SQS shows a message only by receiving it, which hides it from the application and counts against maxReceiveCount",
		Login:  driver.LoginInfo{NoSettings: noSettings, NoTargetSettings: noSettings},
		Guard:  driver.GuardInfo{Relation: "has the name and the region or endpoint of", Harm: "Messages written there would follow newer ones, and a running drain would take them again"},
	}
}

func (Driver) Parse(address string, isTarget bool) (driver.Endpoint, error) {
	parsed, err := sqsconn.Parse(address)
	if err != nil && !isTarget {
		err = fmt.Errorf("-b: %w", err)
	}
	return driver.Endpoint{Topic: parsed.Name}, err
}

func (Driver) OpenSource(ctx context.Context, env driver.Env, from driver.Endpoint) (source.Source, error) {
	for _, queue := range env.Topics {
		if err := sqsconn.CheckName(queue); err != nil {
			return nil, errkind.Usage("-t: %v", err)
		}
	}
	return sqs.Open(ctx, sqs.Config{Address: from.Address})
}

func (Driver) NewTarget(ctx context.Context, _ driver.Env, from, to driver.Endpoint) (target.Target, error) {
	_, there, err := complete(ctx, from, to)
	if err != nil {
		return nil, err
	}
	base, query, _ := strings.Cut(there.String(), "?")
	return sqstarget.New(ctx, sqs.Config{Address: base + "/" + there.Name + "?" + query})
}

// complete returns the source, or nil if it is of another kind, and the target's
// address with the source's region and endpoint where it leaves those out.
func complete(ctx context.Context, from, to driver.Endpoint) (here *awsconn.Conn, there awsconn.Address, err error) {
	there, _ = sqsconn.Parse(to.Address) // Parse has checked it.
	parsed, err := sqsconn.Parse(from.Address)
	if err != nil {
		return nil, there, nil
	}
	if here, err = awsconn.Load(ctx, parsed, nil); err != nil {
		return nil, there, err
	}
	there.Region = cmp.Or(there.Region, here.Region)
	if there.Region == here.Region {
		there.Endpoint = cmp.Or(there.Endpoint, here.Endpoint)
	}
	return here, there, nil
}

// MayBeSource takes an account that is left out to be any.
func (Driver) MayBeSource(ctx context.Context, c driver.Check) (bool, error) {
	here, to, err := complete(ctx, c.From, c.To)
	if here == nil {
		return false, err
	}
	there, err := awsconn.Load(ctx, to, nil)
	if err != nil {
		return false, err
	}
	ours, theirs := sqsconn.Account(here.Address), sqsconn.Account(to)
	return here.SamePlace(there.Address) && (ours == "" || theirs == "" || ours == theirs), nil
}

// SameCluster is true, since two endpoints may lead to one queue.
func (Driver) SameCluster(context.Context, driver.Check) (bool, error) { return true, nil }
