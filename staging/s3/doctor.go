package s3

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/spillway/spillway/internal/broker/awsconn"
	"github.com/spillway/spillway/internal/store/objects"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// maxObject is the most that S3 takes in one PUT.
const maxObject = 5 << 30

// Examine writes a probe, reads it and deletes it, and reads the bucket's settings.
func (p *place) Examine(ctx context.Context) []source.Check {
	folder := objects.FolderPrefix + "doctor-" + strings.ToLower(rand.Text())
	_, err := p.list(ctx, folder, nil, 1)
	if err != nil && !errors.Is(err, awsconn.ErrDenied) {
		return []source.Check{
			{Name: "Access", Result: source.Failed, Detail: p.reason(err)},
			{Name: "Rights and durability", Result: source.Unchecked, Detail: "the bucket cannot be reached"},
		}
	}
	list := p.checkRight("List", err, source.Warning, "A drain and a replay work without it, but purge does not, and verify cannot tell that a pack is missing")
	rules, lifecycle := p.checkLifecycle(ctx)
	return append(p.probe(ctx, folder+"/probe"), list, lifecycle, p.checkVersioning(ctx, rules))
}

// reason is an error without the name of the place, which doctor has as a title.
func (p *place) reason(err error) string {
	return strings.TrimPrefix(err.Error(), "packs in "+p.URL("")+": ")
}

func (p *place) checkRight(name string, err error, without source.Result, fix string) source.Check {
	if err != nil {
		return source.Check{Name: name, Result: without, Detail: p.reason(err), Fix: fix}
	}
	return source.Check{Name: name, Result: source.Passed, Detail: "this user may " + strings.ToLower(name) + " objects under the prefix"}
}

func (p *place) probe(ctx context.Context, name string) []source.Check {
	const content = "spillway doctor wrote this, and it can be deleted\n"
	version, err := p.put(ctx, name, []byte(content))
	write := p.checkRight("Write", err, source.Failed, "")
	if err != nil && ctx.Err() == nil {
		return []source.Check{write, {Name: "Read and delete", Result: source.Unchecked, Detail: "there is no probe to try them on"}}
	}
	data, err := p.Get(ctx, name, 0, int64(len(content)))
	if err == nil && string(data) != content {
		err = errors.New("the probe came back with other bytes: check the endpoint, and any proxy before it")
	}
	read := p.checkRight("Read", err, source.Failed, "")

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second) // Ctrl-C must leave no probe.
	defer cancel()
	key := aws.String(p.prefix + name)
	deleted, err := p.delete(ctx, []types.ObjectIdentifier{{Key: key}})
	remove := p.checkRight("Delete", err, source.Warning, "A drain and a replay work without it, but nothing frees the packs' room. Have the probe deleted")
	if err != nil {
		remove.Command = "aws s3 rm " + text.ShellQuote(p.URL(name)) + " " + p.cliFlags()
	} else if aws.ToString(version) != "" {
		versions := []types.ObjectIdentifier{{Key: key, VersionId: version}}
		if len(deleted) > 0 && deleted[0].DeleteMarkerVersionId != nil {
			versions = append(versions, types.ObjectIdentifier{Key: key, VersionId: deleted[0].DeleteMarkerVersionId})
		}
		if _, err := p.delete(ctx, versions); err != nil {
			remove.Detail += "; the bucket keeps an old version of the probe, " + p.URL(name)
		}
	}
	return []source.Check{write, read, remove}
}

func (p *place) Durability(ctx context.Context) source.Check {
	_, check := p.checkLifecycle(ctx)
	return check
}

// checkLifecycle also returns the rules that could apply to a pack.
func (p *place) checkLifecycle(ctx context.Context) ([]types.LifecycleRule, source.Check) {
	check := source.Check{Name: "Durability", Result: source.Passed, Detail: "no lifecycle rule deletes or archives objects under the prefix"}
	show := "aws s3api get-bucket-lifecycle-configuration --bucket " + p.bucket + " " + p.cliFlags()
	out, err := call(ctx, p, p.client.GetBucketLifecycleConfiguration, func() *awss3.GetBucketLifecycleConfigurationInput {
		return &awss3.GetBucketLifecycleConfigurationInput{Bucket: &p.bucket}
	})
	if awsconn.Code(err) == "NoSuchLifecycleConfiguration" {
		return nil, check
	} else if err != nil {
		check.Result, check.Detail = source.Unchecked, "the lifecycle rules cannot be read: "+p.reason(p.explain("s3:GetLifecycleConfiguration", "", err))
		check.Fix, check.Command = "Make sure that no rule deletes or archives objects under the prefix", show
		return nil, check
	}
	rules := slices.DeleteFunc(out.Rules, func(rule types.LifecycleRule) bool { return !couldApply(rule, p.prefix+objects.FolderPrefix) })
	var threats []string
	for _, rule := range rules {
		if harm := harmOf(rule); harm != "" {
			threats = append(threats, fmt.Sprintf("lifecycle rule %q could %s", text.Clip(aws.ToString(rule.ID), 80), harm))
		}
	}
	if len(threats) > 0 {
		check.Result, check.Detail = source.Warning, text.Safe(strings.Join(threats, "; "))
		check.Fix, check.Command = "Give --pack-to a prefix that no such rule covers, change the rule, or finish the replay before it acts", show
	}
	return rules, check
}

// couldApply reports whether a rule's filter may match a pack's object, which has no tags, and any size.
func couldApply(rule types.LifecycleRule, prefix string) bool {
	filter := types.LifecycleRuleAndOperator{Prefix: rule.Prefix} //nolint:staticcheck // Old rules still have it.
	if f := rule.Filter; f != nil && f.And != nil {
		filter = *f.And
	} else if f != nil {
		filter.ObjectSizeGreaterThan = f.ObjectSizeGreaterThan
		if f.Prefix != nil {
			filter.Prefix = f.Prefix
		}
		if f.Tag != nil {
			filter.Tags = []types.Tag{*f.Tag}
		}
	}
	tagged := slices.ContainsFunc(filter.Tags, func(tag types.Tag) bool { return aws.ToString(tag.Key) != "" }) // Some servers send an empty one for none.
	covered := aws.ToString(filter.Prefix)
	return rule.Status != types.ExpirationStatusDisabled && !tagged && aws.ToInt64(filter.ObjectSizeGreaterThan) < maxObject &&
		(strings.HasPrefix(prefix, covered) || strings.HasPrefix(covered, prefix))
}

// harmOf says what a rule does that makes an object unreadable, or returns "".
func harmOf(rule types.LifecycleRule) string {
	when := func(days *int32, date *time.Time) string {
		if date != nil {
			return "from " + date.UTC().Format(time.DateOnly) + " on"
		}
		return "after " + text.Plural(int64(aws.ToInt32(days)), "day")
	}
	var harms []string
	for _, move := range rule.Transitions {
		if move.StorageClass == types.TransitionStorageClassGlacier || move.StorageClass == types.TransitionStorageClassDeepArchive {
			harms = append(harms, fmt.Sprintf("archive packs in %s %s", move.StorageClass, when(move.Days, move.Date)))
		}
	}
	if e := rule.Expiration; e != nil && (aws.ToInt32(e.Days) > 0 || e.Date != nil) {
		harms = append(harms, "delete packs "+when(e.Days, e.Date))
	}
	return strings.Join(harms, " and ")
}

func (p *place) checkVersioning(ctx context.Context, rules []types.LifecycleRule) source.Check {
	check := source.Check{Name: "Versioning", Result: source.Passed, Detail: "it is off, so deleting a pack frees its room"}
	out, err := call(ctx, p, p.client.GetBucketVersioning, func() *awss3.GetBucketVersioningInput {
		return &awss3.GetBucketVersioningInput{Bucket: &p.bucket}
	})
	switch {
	case err != nil:
		check.Result, check.Detail = source.Unchecked, p.reason(p.explain("s3:GetBucketVersioning", "", err))
	case out.Status == types.BucketVersioningStatusSuspended:
		check.Detail = "it is suspended, so deleting a pack written from now on frees its room"
	case out.Status == types.BucketVersioningStatusEnabled:
		check.Result, check.Detail = source.Warning, "it is on, so the bucket keeps the records of deleted packs, and purge frees no room"
		check.Fix = "Give the prefix a lifecycle rule with NoncurrentVersionExpiration, or use a bucket without versioning"
		for _, rule := range rules {
			if e := rule.NoncurrentVersionExpiration; e != nil && aws.ToInt32(e.NewerNoncurrentVersions) == 0 {
				check.Detail += fmt.Sprintf(" until lifecycle rule %q expires them, after %s", text.Clip(aws.ToString(rule.ID), 80), text.Plural(int64(aws.ToInt32(e.NoncurrentDays)), "day"))
				check.Fix = ""
				break
			}
		}
	}
	return check
}
