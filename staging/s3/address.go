package s3

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spillway/spillway/internal/broker/awsconn"
)

const (
	// maxPrefix leaves room for the names of objects within S3's 1,024 bytes for a key.
	maxPrefix = 800
	// defaultRegion is what most other servers expect, and AWS answers there with a bucket's real region.
	defaultRegion = "us-east-1"
)

var (
	// bucketPattern is wider than AWS's rule of today, since old buckets and other servers have capitals and underscores.
	bucketPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{1,253}[A-Za-z0-9]$`)
	regionPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9-]{0,62}$`)
)

// address is s3://BUCKET[/PREFIX][?region=REGION&endpoint=URL].
type address struct {
	// prefix is empty, or ends with a slash.
	bucket, prefix string
	service        awsconn.Address
}

// parse never repeats in an error what might be a secret.
func parse(s string) (address, error) {
	u, err := url.Parse(s)
	if err != nil || u.Host == "" || strings.Contains(s, "#") {
		return address{}, errors.New("the address must read s3://BUCKET/PREFIX, with %25 for a % and %23 for a #, and holds no credentials")
	}
	given, err := awsconn.Parameters(u, "region", "endpoint")
	if err != nil {
		return address{}, err
	}
	a := address{u.Host, strings.Trim(u.Path, "/"), awsconn.Address{Scheme: "s3", Region: given["region"], Endpoint: given["endpoint"]}}
	switch {
	case !bucketPattern.MatchString(a.bucket), strings.HasSuffix(a.bucket, ".amazonaws.com"):
		return address{}, errors.New("what follows s3:// must be a bucket's name, of 3 or more letters, digits, dots and hyphens. Name a server with ?endpoint=URL")
	case len(a.prefix) > maxPrefix:
		return address{}, fmt.Errorf("the prefix has %d bytes, and may have %d, since S3 limits a whole key to 1,024", len(a.prefix), maxPrefix)
	case !utf8.ValidString(a.prefix), strings.ContainsFunc(a.prefix, func(r rune) bool { return !unicode.IsPrint(r) }):
		return address{}, errors.New("the prefix must be printable UTF-8 text")
	case a.prefix != "" && slices.ContainsFunc(strings.Split(a.prefix, "/"), func(part string) bool { return part == "" || part == "." || part == ".." }):
		return address{}, errors.New("the prefix may have no // and no part that is . or .., since servers differ in what those mean")
	case a.prefix != "":
		a.prefix += "/"
	}
	if endpoint := a.service.Endpoint; endpoint != "" && endpoint != awsconn.OwnEndpoint {
		a.service.Endpoint, err = awsconn.CleanEndpoint(endpoint)
	}
	return a, err
}

func (a address) atAWS() bool { return a.service.Endpoint == awsconn.OwnEndpoint }

func (a address) Address() string {
	u := url.URL{Scheme: "s3", Host: a.bucket, Path: strings.TrimSuffix("/"+a.prefix, "/")}
	return u.String() + "?region=" + a.service.Region + "&endpoint=" + awsconn.Escape(a.service.Endpoint)
}

// URL is in the form that the aws command takes.
func (a address) URL(name string) string {
	return strings.TrimSuffix("s3://"+a.bucket+"/"+a.prefix+name, "/")
}
