package cli

import (
	"strings"

	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/errkind"
)

func addPackFlags(f *pflag.FlagSet, pack *bool, packTo *string) {
	f.BoolVar(pack, "pack", false, "keep a new spill's records in compressed packs: faster and smaller, but hidden from SQL")
	f.StringVar(packTo, "pack-to", "", "keep the packs at this `ADDRESS`, s3://BUCKET/PREFIX or a folder, and only the ledger in the store; implies --pack")
	markShared(f, "pack", "pack-to")
}

// settlePackFlags makes --pack and --pack-to agree. One that is on the command line overrides one that is not.
func (s *settings) settlePackFlags(pack *bool, packTo *string) error {
	*packTo = strings.TrimSpace(*packTo)
	switch {
	case *packTo == "" && s.typed["pack-to"] && !s.typed["pack"]: // As an unset variable gives.
		return errkind.Usage("--pack-to is empty: give it s3://BUCKET/PREFIX or a folder. For packs in the database, give --pack")
	case *packTo == "":
	case *pack || !s.given("pack") || s.typed["pack-to"] && !s.typed["pack"]:
		*pack = true
	case s.typed["pack"] && !s.typed["pack-to"]:
		*packTo = ""
	default:
		return errkind.Usage("--pack-to keeps packs, and --pack=false asks for rows: leave one out")
	}
	return nil
}
