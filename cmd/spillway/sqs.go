package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spillway/spillway/internal/awsconn"
	"github.com/spillway/spillway/internal/sqsconn"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/sqstarget"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/sqs"
)

const sqsSecurity = "SQS takes none of Spillway's TLS or SASL settings: it has AWS's usual credentials, and a private authority goes in AWS_CA_BUNDLE"

func init() { sources["sqs"], targets["sqs"] = openSQS, newSQSTarget }

func openSQS(ctx context.Context, a *app, address string, _ fetchFlags) (source.Source, error) {
	parsed, err := sqsconn.Parse(address)
	switch {
	case err != nil:
		return nil, usage("-b: %v", err)
	case parsed.Name != "":
		return nil, usage("-b takes only the region: name the queue with -t")
	case a.security.anyFlag() || a.security.file != "":
		return nil, usage(sqsSecurity)
	}
	for _, queue := range a.topics {
		if err := sqsconn.CheckName(queue); err != nil {
			return nil, usage("-t: %v", err)
		}
	}
	return sqs.Open(ctx, sqs.Config{Address: address})
}

func newSQSTarget(a *app, flag, address string) (target.Target, error) {
	ctx, o := a.cmd.Context(), &a.security
	to, err := sqsconn.Parse(address)
	if err != nil {
		return nil, err
	} else if o.fileFor(flag) != "" {
		return nil, usage(sqsSecurity)
	}
	if from, err := sqsconn.Parse(a.brokerOf(o.spill)); err == nil { // A source of another kind shares nothing.
		conn, err := awsconn.Load(ctx, from, nil)
		if err != nil {
			return nil, err
		}
		to.Region = cmp.Or(to.Region, conn.Region)
		if to.Region == conn.Region {
			to.Endpoint = cmp.Or(to.Endpoint, conn.Endpoint)
		}
		there, err := awsconn.Load(ctx, to, nil)
		if err != nil {
			return nil, err
		}
		if samePlace(conn.Address, there.Address) {
			if err := a.checkSQSTarget(flag, from, to); err != nil {
				return nil, err
			}
		}
	}
	base, query, _ := strings.Cut(to.String(), "?")
	return sqstarget.New(ctx, sqs.Config{Address: base + "/" + to.Name + "?" + query})
}

// samePlace reports whether two addresses may lead to the same queues or streams. An emulator has the same in every region.
func samePlace(a, b awsconn.Address) bool {
	return a.Region == b.Region || a.Endpoint != "" && a.Endpoint == b.Endpoint
}

// checkSQSTarget refuses the spill's own queue. Two endpoints may lead to one queue, and an account that is left out may be any.
func (a *app) checkSQSTarget(flag string, from, to awsconn.Address) error {
	ours, theirs := sqsconn.Account(from), sqsconn.Account(to)
	if force, _ := a.cmd.Flags().GetBool("force"); force || ours != "" && theirs != "" && ours != theirs { // A command without the flag cannot be forced.
		return nil
	}
	_, own, err := a.sourceTopic(a.cmd.Context(), cmp.Or(a.security.spill, &store.Spill{}), to.Name)
	if own {
		return fmt.Errorf("%s has the name and the region or endpoint of the spill's own source queue %s. Messages written there would follow newer ones, and a running drain would take them again. Choose another queue, or add --force", flag, to.Name)
	}
	return err
}
