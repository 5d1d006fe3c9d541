package security

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/config"
	msk "github.com/twmb/franz-go/pkg/sasl/aws"

	"github.com/spillway/spillway/internal/broker/kafka/kafkaconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source/kafka"
)

// newIAM signs each login with the credentials of AWS's usual chain, which caches and renews them.
func newIAM(_, options settings) (kafka.Mechanism, error) {
	if err := options.only("awsProfileName", "awsDebugCreds"); err != nil {
		return nil, fmt.Errorf("%w. To assume a role, name a profile that has role_arn", err)
	}
	aws, err := config.LoadDefaultConfig(context.Background(), config.WithSharedConfigProfile(options["awsProfileName"]))
	if err != nil {
		return nil, fmt.Errorf("cannot load the AWS settings: %w. Check awsProfileName, AWS_PROFILE and ~/.aws/config", err)
	}
	return login{msk.ManagedStreamingIAM(func(ctx context.Context) (msk.Auth, error) {
		c, err := aws.Credentials.Retrieve(ctx)
		if err != nil {
			return msk.Auth{}, &kafkaconn.CredentialError{
				Problem: "found no AWS credentials (" + text.Clip(text.Safe(err.Error()), 300) + ")",
				Fix:     "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or run aws sso login",
			}
		}
		return msk.Auth{AccessKey: c.AccessKeyID, SecretKey: c.SecretAccessKey, SessionToken: c.SessionToken, UserAgent: "spillway"}, nil
	})}, nil
}
