package s3

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/spillway/spillway/internal/broker/awsconn"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store/objects"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// The rights that each kind of call needs.
const (
	mayPut    = "s3:PutObject"
	mayGet    = "s3:GetObject"
	mayList   = "s3:ListBucket"
	mayDelete = "s3:DeleteObject"
)

// errNotS3 is for a success that lacks what S3 always sends. A web server that says yes to everything must not pass for a store.
var errNotS3 = errors.New("the endpoint does not answer as S3 does: check its URL, and any proxy before it")

// regionIn returns the bucket's region, if an error came with it.
func regionIn(err error) string {
	if awsconn.Status(err) == 0 {
		return ""
	}
	answer, _ := errors.AsType[*smithyhttp.ResponseError](err)
	if region := answer.Response.Header.Get("X-Amz-Bucket-Region"); regionPattern.MatchString(region) {
		return region
	}
	return ""
}

func noBucket(err error) bool { return awsconn.Code(err) == "NoSuchBucket" }

// explain words the error of a call that needs a right. name is the object's, if the call was about one.
func (p *place) explain(right, name string, err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	say := func(kind error, format string, args ...any) error {
		return errkind.Errorf(errors.Join(err, kind), "packs in %s: %s", p.URL(""), text.Safe(fmt.Sprintf(format, args...)))
	}
	code, status := awsconn.Code(err), awsconn.Status(err)
	switch code {
	case "NoSuchKey":
		if right == mayGet {
			return errkind.Errorf(objects.ErrMissing, "%s is missing", p.URL(name))
		}
	case "NoSuchBucket":
		server := p.service.Endpoint
		if p.atAWS() {
			server = "AWS"
		}
		return say(nil, "%s has no bucket %s. Check its name and the endpoint, or create it: aws s3 mb s3://%[2]s %s", server, p.bucket, p.cliFlags())
	case "InvalidObjectState":
		return say(nil, "%s is archived. Restore the objects of its folder, as with aws s3api restore-object, and run the command again. "+
			"spillway doctor names a lifecycle rule that archives them", p.URL(name))
	case "PermanentRedirect", "MovedPermanently", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException", "InvalidRegion":
		api, _ := errors.AsType[smithy.APIError](err)
		return say(nil, "the bucket is not in region %s (%s: %s). Name its own in the address, with ?region=", *p.region.Load(), code, text.Clip(api.ErrorMessage(), 200))
	case "BadDigest", "IncompleteBody", "XAmzContentSHA256Mismatch":
		return say(source.ErrUnavailable, "a request was damaged on its way, and the server refused it (%s): check the network", code)
	case "OperationAborted":
		return say(source.ErrUnavailable, "the server is busy with another change to the same object (%s)", code)
	case "InvalidRequest":
		// SeaweedFS drops its own inner connection when any client goes away, and gives this to the PUTs of others. Real refusals name a reason.
		if api, _ := errors.AsType[smithy.APIError](err); !p.atAWS() && api.ErrorMessage() == "Invalid Request" {
			return say(source.ErrUnavailable, "the server gave a request up, with no reason (%s): see its log", code)
		}
	case "NotFound", "MethodNotAllowed", "Forbidden", "Unauthorized", "BadRequest": // The SDK's names for a bare status.
		return say(nil, "HTTP %d, but %v", status, errNotS3)
	case "AccessDenied":
		if right == mayGet {
			right += ", and " + mayList + ", without which a missing object is denied too,"
		}
	}
	stall, stalled := errors.AsType[stallError](err)
	switch {
	case status == http.StatusNotImplemented:
		return say(nil, "the server does not offer what %s needs (HTTP 501 %s)", right, code)
	case stalled:
		return say(source.ErrUnavailable, "no answer (%v): check the endpoint and the network", stall)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		if u, err := url.Parse(failed.URL); err == nil {
			failed.URL = u.Scheme + "://" + u.Host // The rest would bury the cause.
		}
	}
	explained := awsconn.Explain(right, err)
	return errkind.Errorf(explained, "packs in %s: %v", p.URL(""), explained)
}

func (p *place) cliFlags() string {
	service := p.service
	service.Region = *p.region.Load()
	return service.CLIFlags()
}
