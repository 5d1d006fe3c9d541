package doctor

import (
	"context"
	"errors"
	"strings"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/source"
)

// Store returns the checks of a store's database, or of the error with which it failed to open.
func Store(ctx context.Context, db *database.DB, err error) []source.Check {
	exists := false
	if err == nil {
		exists, err = db.Exists(ctx)
		err = db.Explain(err)
	}
	rest := source.Check{Name: "Rights and durability", Result: source.Unchecked, Detail: "the store cannot be opened"}
	if err != nil {
		check := failed("Access", err)
		if e, ok := errors.AsType[*database.Error](err); ok {
			check.Detail, check.Fix = strings.TrimSuffix(check.Detail, ". "+e.Advice), e.Advice
		}
		return []source.Check{check, rest}
	}
	access := source.Check{Name: "Access", Result: source.Passed, Detail: "the store exists"}
	if !exists {
		access.Detail = "there is no store yet; the first drain creates it"
	}
	if examiner, ok := db.Adapter.(database.Examiner); ok {
		return append([]source.Check{access}, examiner.Examine(ctx, exists)...)
	}
	rest.Detail = "this kind of database is not asked about them"
	return []source.Check{access, rest}
}
