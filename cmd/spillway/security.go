package main

import (
	"github.com/spf13/pflag"

	"github.com/spillway/spillway/source/kafka"
)

// securityFlags say how to reach a secured broker.
type securityFlags struct{}

// add adds the flags for the broker that is read, which every command has.
func (o *securityFlags) add(*pflag.FlagSet) {}

// addTargets adds the flags for the brokers that are written.
func (o *securityFlags) addTargets(*pflag.FlagSet) {}

// kafkaConnection returns the settings for the Kafka cluster that a flag names: --broker, --to, --fallback or --dlq-topic.
func (a *app) kafkaConnection(_, address string) (kafka.Connection, error) {
	conn, err := kafka.ParseAddress(address)
	if err != nil {
		return conn, usage("%v", err)
	}
	return conn, nil
}
