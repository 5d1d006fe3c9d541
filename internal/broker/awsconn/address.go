// Package awsconn is what the SQS, Kinesis and S3 adapters share: the form of an
// address, the login, and the meaning of AWS's errors.
package awsconn

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/text"
)

// Address is SCHEME://[REGION][/NAME][?endpoint=URL]. It holds no secret.
type Address struct {
	// Scheme is also the service's name: sqs, kinesis or s3.
	Scheme string
	// Region and Endpoint, where empty, are left to AWS's own settings.
	Region, Endpoint string
	// Name is the queue or stream of a target.
	Name string
	// Options holds the other parameters that were allowed and given.
	Options map[string]string
}

// OwnEndpoint, as an Endpoint, is AWS's own for the region, whatever the settings say.
const OwnEndpoint = "aws"

var regionPattern = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-\d+$`)

// Parse reads an address of the scheme. options names the parameters that it may have besides endpoint.
// An error never repeats what might be a secret.
func Parse(scheme, address string, options ...string) (Address, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Scheme != scheme || u.Opaque != "" || u.Fragment != "" {
		return Address{}, fmt.Errorf("the address must read %s://REGION, such as %[1]s://eu-west-1, and holds no credentials", scheme)
	}
	given, err := Parameters(u, append([]string{"endpoint"}, options...)...)
	if err != nil {
		return Address{}, err
	}
	a := Address{Scheme: scheme, Region: strings.ToLower(u.Host), Name: strings.Trim(u.Path, "/")}
	if a.Region != "" && !regionPattern.MatchString(a.Region) {
		return Address{}, fmt.Errorf("what follows %s:// must be an AWS region, such as %[1]s://eu-west-1. For an emulator or a VPC endpoint, add ?endpoint=URL", scheme)
	}
	if endpoint, ok := given["endpoint"]; ok {
		if a.Endpoint, err = CleanEndpoint(endpoint); err != nil {
			return Address{}, err
		}
		delete(given, "endpoint")
	}
	if len(given) > 0 {
		a.Options = given
	}
	return a, nil
}

// Parameters returns those of an address, which may have each of the known ones once, and no login.
func Parameters(u *url.URL, known ...string) (map[string]string, error) {
	if u.User != nil {
		return nil, errors.New("the address takes no credentials: " + whereCredentialsGo)
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("the address's parameters must read ?name=value&name=value")
	}
	given := map[string]string{}
	for name, values := range query {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("the address has no parameter %s: it takes %s", text.Safe(text.Clip(name, 40)), strings.Join(known, ", "))
		}
		if len(values) > 1 || values[0] == "" {
			return nil, fmt.Errorf("give the address's parameter %s once, with a value", name)
		}
		given[name] = values[0]
	}
	return given, nil
}

// CleanEndpoint checks the URL of an endpoint, and returns it in one spelling.
func CleanEndpoint(endpoint string) (string, error) {
	u, err := url.Parse(endpoint)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return "", errors.New("an endpoint must be a URL without a login or parameters, such as http://localhost:4566")
	}
	return u.Scheme + "://" + strings.ToLower(u.Host) + strings.TrimRight(u.EscapedPath(), "/"), nil
}

var readable = strings.NewReplacer("%3A", ":", "%2F", "/")

// Escape returns a parameter's value as it stands in an address.
func Escape(value string) string { return readable.Replace(url.QueryEscape(value)) }

// String returns the address without its Name, in a form that Parse reads back.
func (a Address) String() string {
	var query []string
	add := func(name, value string) {
		if value != "" {
			query = append(query, name+"="+Escape(value))
		}
	}
	add("endpoint", a.Endpoint)
	for _, name := range slices.Sorted(maps.Keys(a.Options)) {
		add(name, a.Options[name])
	}
	return strings.TrimSuffix(a.Scheme+"://"+a.Region+"?"+strings.Join(query, "&"), "?")
}

// CLIFlags returns the flags that point the aws command at the same place.
func (a Address) CLIFlags() string {
	flags := "--region " + text.ShellQuote(a.Region)
	if a.Endpoint != "" && a.Endpoint != OwnEndpoint {
		flags += " --endpoint-url " + text.ShellQuote(a.Endpoint)
	}
	return flags
}

// SamePlace reports whether two addresses may lead to the same queues or streams. An emulator has the same in every region.
func (a Address) SamePlace(b Address) bool {
	return a.Region == b.Region || a.Endpoint != "" && a.Endpoint == b.Endpoint
}
