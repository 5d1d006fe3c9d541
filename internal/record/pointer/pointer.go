// Package pointer recognises a record whose value only says where its payload is, as
// the extended clients of SQS and SNS send one for a payload that they have put in S3.
package pointer

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
)

// Marks reports whether a header is the attribute by which an extended client knows a pointer, under its present or its first name.
func Marks(h spillway.Header) bool {
	return h.Key == "ExtendedPayloadSize" || h.Key == "SQSLargePayloadSize"
}

// Of returns where a record's payload is, safe for a terminal. ok is false if the record holds its own,
// as it does once a person has put the payload in the pointer's place.
func Of(r *spillway.Record) (place string, ok bool) {
	if !slices.ContainsFunc(r.Headers, Marks) || !bytes.Contains(r.Value, []byte("s3BucketName")) {
		return "", false
	}
	// Most clients write an array of a Java class's name and the object, and some the object alone.
	object := r.Value
	var typed []json.RawMessage
	if json.Unmarshal(r.Value, &typed) == nil && len(typed) == 2 {
		object = typed[1]
	}
	var at struct{ S3BucketName, S3Key string }
	if json.Unmarshal(object, &at) != nil || at.S3BucketName == "" || at.S3Key == "" {
		return "", false
	}
	return text.Clip(text.Safe("s3://"+at.S3BucketName+"/"+at.S3Key), 1200), true
}
