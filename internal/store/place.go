package store

import (
	"context"
	"strings"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store/objects"
	"github.com/spillway/spillway/internal/text"
)

// UseObjects lets the store keep packs at addresses of a scheme. Call it before the first use.
func (s *Store) UseObjects(scheme string, open objects.Opener) { s.openers[scheme] = open }

// OpenPlace returns the place for packs at an address. One without a scheme is a folder.
func (s *Store) OpenPlace(ctx context.Context, address string) (objects.Place, error) {
	address = strings.TrimSpace(address)
	scheme, _, isURL := strings.Cut(address, ":/")
	switch open := s.openers[strings.ToLower(scheme)]; {
	case address == "":
		return nil, errkind.Usage("--pack-to is empty: give it s3://BUCKET/PREFIX or a folder")
	case !isURL || len(scheme) < 2: // One letter is a drive.
		return objects.OpenFolder(ctx, address)
	case open != nil:
		return open(ctx, address)
	case strings.EqualFold(scheme, "s3"):
		return nil, errkind.Usage("this program cannot reach packs in S3: call Enable of package staging/s3 on the store first")
	}
	return nil, errkind.Usage("--pack-to %s is of no kind that Spillway knows: give it s3://BUCKET/PREFIX or a folder", text.Safe(text.RedactURL(address)))
}
