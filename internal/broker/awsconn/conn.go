package awsconn

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go/logging"

	"github.com/spillway/spillway/internal/text"
)

const (
	// requestTimeout ends a try that gets no answer. The SDK would wait for ever.
	requestTimeout  = time.Minute
	idleConnections = 256
)

// Conn is an Address whose Region and Endpoint are settled, and the settings for its clients.
// Its String is the address for a spill to remember.
type Conn struct {
	Address
	// Config lacks the address's endpoint, which is one service's: give that service's client [Conn.BaseEndpoint].
	Config aws.Config
}

// Load fills in from AWS's usual variables and files what the address leaves out. It calls no server.
// Credentials, if nil, come from AWS's usual chain when first needed.
func Load(ctx context.Context, a Address, credentials aws.CredentialsProvider) (*Conn, error) {
	c, err := load(ctx, a, config.WithCredentialsProvider(credentials))
	switch {
	case err != nil:
		return nil, err
	case c.Region == "":
		return nil, fmt.Errorf("no AWS region is set: name it in the address, such as %s://eu-west-1, or set AWS_REGION", a.Scheme)
	case !regionPattern.MatchString(c.Region):
		return nil, fmt.Errorf("the AWS settings give the region %s, which is not one: name it in the address, such as %s://eu-west-1", text.Safe(c.Region), a.Scheme)
	}
	return c, nil
}

// LoadAnyRegion is [Load] for a service that others offer too, under their own names for regions, or with none.
func LoadAnyRegion(ctx context.Context, a Address, fallback string) (*Conn, error) {
	return load(ctx, a, config.WithDefaultRegion(fallback))
}

func load(ctx context.Context, a Address, option func(*config.LoadOptions) error) (*Conn, error) {
	client := awshttp.NewBuildableClient().WithTimeout(requestTimeout).WithTransportOptions(func(t *http.Transport) {
		t.MaxIdleConns, t.MaxIdleConnsPerHost = idleConnections, idleConnections
	})
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(a.Region), config.WithLogger(logging.Nop{}), config.WithHTTPClient(client), option)
	if err != nil {
		return nil, fmt.Errorf("cannot read the AWS settings: %s. Check AWS_PROFILE and ~/.aws/config", text.Safe(err.Error()))
	}
	a.Region = cfg.Region
	if configured := configuredEndpoint(ctx, cfg, a.Scheme); a.Endpoint == "" && configured != "" {
		if a.Endpoint, err = CleanEndpoint(configured); err != nil {
			return nil, fmt.Errorf("check AWS_ENDPOINT_URL and the profile's endpoint_url: %w", err)
		}
	}
	cfg.Credentials = markedCredentials{cfg.Credentials}
	// The SDK's budget of retries, once spent in an outage, would hide the real error.
	cfg.Retryer = func() aws.Retryer {
		return retry.NewStandard(func(o *retry.StandardOptions) { o.RateLimiter, o.MaxBackoff = ratelimit.None, time.Second })
	}
	return &Conn{Address: a, Config: cfg}, nil
}

// BaseEndpoint is the value for the option of that name in the client of the address's service.
func (c *Conn) BaseEndpoint() *string {
	if c.Endpoint == "" || c.Endpoint == OwnEndpoint {
		return nil
	}
	return &c.Endpoint
}

// configuredEndpoint returns the endpoint that the SDK would choose for a service, or "" for AWS's own.
func configuredEndpoint(ctx context.Context, cfg aws.Config, service string) string {
	if ignored, _, _ := config.GetIgnoreConfiguredEndpoints(ctx, cfg.ConfigSources); ignored {
		return ""
	}
	if os.Getenv("AWS_ENDPOINT_URL") == "" || os.Getenv("AWS_ENDPOINT_URL_"+strings.ToUpper(service)) != "" {
		for _, s := range cfg.ConfigSources {
			if p, ok := s.(interface {
				GetServiceBaseEndpoint(context.Context, string) (string, bool, error)
			}); ok {
				if endpoint, found, err := p.GetServiceBaseEndpoint(ctx, service); found && err == nil {
					return endpoint
				}
			}
		}
	}
	return aws.ToString(cfg.BaseEndpoint)
}

// markedCredentials makes a failure to get credentials known as one: the SDK passes it on as mere text.
type markedCredentials struct{ aws.CredentialsProvider }

func (m markedCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	c, err := m.CredentialsProvider.Retrieve(ctx)
	if err != nil && ctx.Err() == nil {
		err = &credentialsError{err}
	}
	return c, err
}

type credentialsError struct{ error }

// RetryableError tells the SDK that the chain has had its tries.
func (*credentialsError) RetryableError() bool { return false }
