// Package e2e tests the built spillway binary as a user runs it, on real Kafka
// with each store. It has only tests, and they need a Unix.
//
// They use small backlogs. With -full they use those of a real incident
// (1,200,000 orders, an outage of 60 s), and -v shows times and peak memory:
//
//	go test ./internal/test/e2e -v -timeout 30m -full
//
// A new test takes a shell (shell_test.go) to run commands in, or an incident
// (incident_test.go), which adds a backlog and a service. A scenario that is
// only commands and their output is a script in testdata.
package e2e
