package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spillway/spillway/internal/broker/awsconn"
	"github.com/spillway/spillway/internal/broker/sqs/sqsconn"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/sqstarget"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/sqs"
)

const sqsSecurity = "SQS takes none of Spillway's TLS or SASL settings: it has AWS's usual credentials, and a private authority goes in AWS_CA_BUNDLE"

func init() { sources["sqs"], targets["sqs"] = openSQS, newSQSTarget }

func openSQS(ctx context.Context, op *opener, address string, _ fetchFlags) (source.Source, error) {
	parsed, err := sqsconn.Parse(address)
	switch {
	case err != nil:
		return nil, errkind.Usage("-b: %v", err)
	case parsed.Name != "":
		return nil, errkind.Usage("-b takes only the region: name the queue with -t")
	case op.settings.security.anyFlag() || op.settings.security.file != "":
		return nil, errkind.Usage(sqsSecurity)
	}
	for _, queue := range op.settings.topics {
		if err := sqsconn.CheckName(queue); err != nil {
			return nil, errkind.Usage("-t: %v", err)
		}
	}
	return sqs.Open(ctx, sqs.Config{Address: address})
}

func newSQSTarget(op *opener, flag, address string) (target.Target, error) {
	ctx, o := op.settings.cmd.Context(), &op.settings.security
	to, err := sqsconn.Parse(address)
	if err != nil {
		return nil, err
	} else if o.fileFor(flag) != "" {
		return nil, errkind.Usage(sqsSecurity)
	}
	if from, err := sqsconn.Parse(op.settings.brokerOf(o.spill)); err == nil { // A source of another kind shares nothing.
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
			if err := op.checkSQSTarget(flag, from, to); err != nil {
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
func (op *opener) checkSQSTarget(flag string, from, to awsconn.Address) error {
	ours, theirs := sqsconn.Account(from), sqsconn.Account(to)
	if force, _ := op.settings.cmd.Flags().GetBool("force"); force || ours != "" && theirs != "" && ours != theirs { // A command without the flag cannot be forced.
		return nil
	}
	_, own, err := op.sourceTopic(op.settings.cmd.Context(), cmp.Or(op.settings.security.spill, &store.Spill{}), to.Name)
	if own {
		return fmt.Errorf("%s has the name and the region or endpoint of the spill's own source queue %s. Messages written there would follow newer ones, and a running drain would take them again. Choose another queue, or add --force", flag, to.Name)
	}
	return err
}
