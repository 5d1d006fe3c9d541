package s3

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/broker/awsconn"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/source"
)

// maxKeys is how many keys S3 lists or deletes in one request.
const maxKeys = 1000

// Make only looks for the bucket, since some servers would create a mistyped one. A user who may not list can still drain.
func (p *place) Make(ctx context.Context, folder string) error {
	_, err := p.list(ctx, folder, nil, 1)
	if errors.Is(err, awsconn.ErrDenied) {
		return nil
	}
	return err
}

func (p *place) Put(ctx context.Context, name string, data []byte) error {
	_, err := p.put(ctx, name, data)
	return err
}

// put sends one checksum, which the signature covers in the place of the bytes. AWS takes a CRC, which
// costs next to nothing. Other servers refuse or ignore that, and MD5 is the one that they have in common.
func (p *place) put(ctx context.Context, name string, data []byte) (version *string, err error) {
	input := awss3.PutObjectInput{Bucket: &p.bucket, Key: aws.String(p.prefix + name)}
	var digest [md5.Size]byte
	if p.atAWS() {
		sum := binary.BigEndian.AppendUint32(nil, crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)))
		input.ChecksumAlgorithm, input.ChecksumCRC32C = types.ChecksumAlgorithmCrc32c, aws.String(base64.StdEncoding.EncodeToString(sum))
	} else {
		digest = md5.Sum(data)
		input.ContentMD5 = aws.String(base64.StdEncoding.EncodeToString(digest[:]))
	}
	out, err := call(ctx, p, p.client.PutObject, func() *awss3.PutObjectInput {
		input.Body = bytes.NewReader(data)
		return &input
	}, awss3.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware))
	if err == nil && out.ETag == nil {
		err = errNotS3
	}
	if err != nil {
		return nil, p.explain(mayPut, name, err)
	}
	// Some servers ignore the MD5 too, but tell in the ETag what they stored.
	tag, err := hex.DecodeString(strings.Trim(*out.ETag, `"`))
	if p.atAWS() || err != nil || len(tag) != md5.Size || bytes.Equal(tag, digest[:]) || p.opaqueTags.Load() {
		return out.VersionId, nil
	}
	stored, err := p.Get(ctx, name, 0, int64(len(data)))
	if err != nil {
		return nil, err
	} else if !bytes.Equal(stored, data) {
		return nil, errkind.Errorf(source.ErrUnavailable, "%s was damaged on its way to the server: check the network", p.URL(name))
	}
	p.opaqueTags.Store(true)
	return out.VersionId, nil
}

// useMD5 gives a request to a server other than AWS's a Content-MD5 in the place of the SDK's checksum.
func (p *place) useMD5(stack *middleware.Stack) error {
	if p.atAWS() {
		return nil
	}
	_, _ = stack.Initialize.Remove("AWSChecksum:SetupInputContext") // If the SDK renames it, both are sent.
	return smithyhttp.AddContentChecksumMiddleware(stack)
}

func (p *place) Get(ctx context.Context, name string, at, length int64) ([]byte, error) {
	out, err := call(ctx, p, p.client.GetObject, func() *awss3.GetObjectInput {
		return &awss3.GetObjectInput{Bucket: &p.bucket, Key: aws.String(p.prefix + name), Range: aws.String(fmt.Sprintf("bytes=%d-%d", at, at+max(length, 1)-1))}
	})
	if awsconn.Status(err) == http.StatusRequestedRangeNotSatisfiable {
		return nil, nil // The object ends before.
	} else if err != nil {
		return nil, p.explain(mayGet, name, err)
	}
	defer out.Body.Close()
	// A server that ignores the range sends the whole object.
	first, last, size := int64(0), int64(0), aws.ToInt64(out.ContentLength)
	if out.ContentRange != nil {
		_, err = fmt.Sscanf(*out.ContentRange, "bytes %d-%d/%d", &first, &last, &size)
	}
	if err != nil || first > at || out.ETag == nil {
		return nil, p.explain(mayGet, name, errNotS3)
	}
	expected := max(0, min(length, size-at)) // The length may be that of a damaged row.
	data := bytes.NewBuffer(make([]byte, 0, expected+bytes.MinRead))
	if _, err = io.Copy(io.Discard, io.LimitReader(out.Body, at-first)); err == nil {
		_, err = data.ReadFrom(io.LimitReader(out.Body, length))
	}
	if err == nil && int64(data.Len()) < expected {
		err = io.ErrUnexpectedEOF // Fewer bytes would be taken for a damaged pack.
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, errkind.Errorf(source.ErrUnavailable, "packs in %s: the answer was cut short (%v): check the network", p.URL(""), err)
	}
	return data.Bytes(), nil
}

func (p *place) Delete(ctx context.Context, names []string) error {
	for some := range slices.Chunk(names, maxKeys) {
		keys := make([]types.ObjectIdentifier, len(some))
		for i, name := range some {
			keys[i].Key = aws.String(p.prefix + name)
		}
		if _, err := p.delete(ctx, keys); err != nil && !noBucket(err) {
			return err
		}
	}
	return nil
}

// delete fails if any key does, though the answer is then still a 200.
func (p *place) delete(ctx context.Context, keys []types.ObjectIdentifier) ([]types.DeletedObject, error) {
	out, err := call(ctx, p, p.client.DeleteObjects, func() *awss3.DeleteObjectsInput {
		return &awss3.DeleteObjectsInput{Bucket: &p.bucket, Delete: &types.Delete{Objects: keys}}
	}, awss3.WithAPIOptions(p.useMD5))
	if err != nil {
		return nil, p.explain(mayDelete, "", err)
	}
	if len(out.Deleted)+len(out.Errors) == 0 {
		return nil, p.explain(mayDelete, "", errNotS3)
	}
	for _, failure := range out.Errors {
		refusal := &smithy.GenericAPIError{Code: aws.ToString(failure.Code), Message: aws.ToString(failure.Key) + ": " + aws.ToString(failure.Message)}
		switch refusal.Code {
		case "NoSuchKey":
			continue
		case "InternalError", "ServiceUnavailable":
			refusal.Fault = smithy.FaultServer
		}
		return nil, p.explain(mayDelete, "", refusal)
	}
	return out.Deleted, nil
}

// Clear counts what it has deleted also when it fails.
func (p *place) Clear(ctx context.Context, folder string) (count, bytes int64, err error) {
	return p.clear(ctx, folder, maxKeys)
}

// clear lists the folder until it is empty, since some servers skip keys once the last of a page is deleted.
func (p *place) clear(ctx context.Context, folder string, pageKeys int32) (count, bytes int64, err error) {
	var token *string // It only leads past pages of delete markers.
	var deleted string
	for {
		page, err := p.list(ctx, folder, token, pageKeys)
		switch {
		case noBucket(err), err == nil && len(page.Contents) == 0 && aws.ToString(page.NextContinuationToken) == "":
			return count, bytes, nil
		case err != nil:
			return count, bytes, err
		case len(page.Contents) == 0:
			token = page.NextContinuationToken
			continue
		case aws.ToString(page.Contents[0].Key) == deleted:
			return count, bytes, errkind.Errorf(source.ErrUnavailable, "the server still lists objects in %s that it has deleted: wait a moment", p.URL(folder))
		}
		keys := lo.Map(page.Contents, func(o types.Object, _ int) types.ObjectIdentifier { return types.ObjectIdentifier{Key: o.Key} })
		if _, err := p.delete(ctx, keys); err != nil {
			return count, bytes, err
		}
		count, bytes = count+int64(len(keys)), bytes+lo.SumBy(page.Contents, func(o types.Object) int64 { return aws.ToInt64(o.Size) })
		token, deleted = nil, aws.ToString(keys[0].Key)
	}
}

// list ends the prefix with a slash, so that it leaves out folders whose names only begin alike.
func (p *place) list(ctx context.Context, folder string, token *string, limit int32) (*awss3.ListObjectsV2Output, error) {
	page, err := call(ctx, p, p.client.ListObjectsV2, func() *awss3.ListObjectsV2Input {
		return &awss3.ListObjectsV2Input{Bucket: &p.bucket, Prefix: aws.String(p.prefix + folder + "/"), ContinuationToken: token, MaxKeys: &limit}
	})
	outside := func(o types.Object) bool { return !strings.HasPrefix(aws.ToString(o.Key), p.prefix+folder+"/") } // Clear deletes what is listed.
	if err == nil && (page.IsTruncated == nil || slices.ContainsFunc(page.Contents, outside)) {
		err = errNotS3
	}
	return page, p.explain(mayList, "", err)
}
