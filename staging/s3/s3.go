// Package s3 lets a store keep packs in Amazon S3, or in a server that speaks its protocol.
//
// An address is s3://BUCKET[/PREFIX][?region=REGION&endpoint=URL]. What it leaves out, and
// the credentials, come from AWS's usual variables, files and roles.
package s3

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/spillway/spillway/internal/broker/awsconn"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/objects"
	"github.com/spillway/spillway/staging"
)

// Enable lets a store write and read packs at s3:// addresses. Call it before the store's first use,
// also in a program that only replays them.
func Enable(st *staging.Store) {
	store.Of(st).UseObjects("s3", func(ctx context.Context, address string) (objects.Place, error) {
		p, err := open(ctx, address, stallLimit)
		if err != nil {
			return nil, err
		}
		return p, nil
	})
}

// place is an [objects.Place] under a prefix of a bucket.
type place struct {
	address
	client *awss3.Client
	// region is the address's, until the server names another for the bucket.
	region atomic.Pointer[string]
	// opaqueTags is set once a good object has had an ETag that is not its MD5, as encryption gives.
	opaqueTags atomic.Bool
}

// open calls no server.
func open(ctx context.Context, given string, stallLimit time.Duration) (*place, error) {
	a, err := parse(given)
	if err != nil {
		return nil, errkind.Usage("--pack-to: %v", err)
	}
	conn, err := awsconn.LoadAnyRegion(ctx, a.service, defaultRegion)
	if err != nil {
		return nil, err
	}
	if !regionPattern.MatchString(conn.Region) {
		return nil, errkind.Usage("--pack-to: a region's name has only letters, digits and hyphens, such as eu-west-1. Check ?region= and AWS_REGION")
	}
	a.service.Region, a.service.Endpoint = conn.Region, cmp.Or(conn.Endpoint, awsconn.OwnEndpoint)
	p := &place{address: a}
	p.region.Store(&conn.Region)
	p.client = awss3.NewFromConfig(conn.Config, func(o *awss3.Options) {
		o.BaseEndpoint = conn.BaseEndpoint()
		if !a.atAWS() {
			o.UsePathStyle = true
			// The SDK refuses these two settings beside an endpoint.
			o.EndpointOptions.UseFIPSEndpoint, o.EndpointOptions.UseDualStackEndpoint = aws.FIPSEndpointStateDisabled, aws.DualStackEndpointStateDisabled
		}
		// The SDK's own checksums come in a chunked body, which many servers refuse or store as it is.
		o.RequestChecksumCalculation, o.ResponseChecksumValidation = aws.RequestChecksumCalculationWhenRequired, aws.ResponseChecksumValidationWhenRequired
		o.HTTPClient = watchForStalls(o.HTTPClient, stallLimit)
		o.Retryer = retry.AddWithMaxBackoffDelay(o.Retryer, 100*time.Millisecond) // The longer waits are the store's.
	})
	return p, nil
}

// call makes a request in the bucket's region, which it learns from the first refusal that names it.
func call[In, Out any](ctx context.Context, p *place, request func(context.Context, In, ...func(*awss3.Options)) (Out, error),
	input func() In, options ...func(*awss3.Options),
) (Out, error) {
	region := *p.region.Load()
	options = append(options, func(o *awss3.Options) { o.Region = region })
	out, err := request(ctx, input(), options...)
	if named := regionIn(err); named != "" && named != region {
		region = named
		p.region.Store(&named)
		return request(ctx, input(), options...)
	}
	return out, err
}
