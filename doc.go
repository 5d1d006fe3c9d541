// Package spillway holds what every part of Spillway shares: a record, its
// identity, the states it passes through, and the classes of a failed delivery.
//
// Package drain stages a broker's backlog in a store (package staging), package
// replay delivers it to a target, and package dlq handles what failed.
package spillway
