// Package recovery tests spillway recover on real applications, which are
// changed only through their configuration. It believes nothing but the table
// that they write. It has only tests, and they need a Unix.
//
// The backlogs are small, and the tests check loss and order. With -full they
// have the size of an incident and run one at a time, and the rate and the
// longest pause are checked too:
//
//	go test ./internal/test/e2e/recovery -v -timeout 1h -full
package recovery
