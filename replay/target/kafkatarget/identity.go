package kafkatarget

import (
	"context"
	"encoding/base64"

	"github.com/samber/lo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Identity tells a topic from its namesakes, however the brokers' addresses are spelt.
type Identity struct {
	// ClusterID and TopicID are as Kafka's tools print them, or empty where the cluster gives none.
	ClusterID, TopicID string
}

// Topic returns the name of the topic.
func (t *Target) Topic() string { return t.topic }

// Identify asks the cluster who it is. A topic that it lacks has no ID, and is not created.
func (t *Target) Identify(ctx context.Context) (id Identity, err error) {
	if _, err := t.connect(ctx); err != nil {
		return id, err
	}
	cluster, topic, err := t.describe(ctx)
	if id.ClusterID = cluster; topic.TopicID != [16]byte{} {
		id.TopicID = base64.RawURLEncoding.EncodeToString(topic.TopicID[:])
	}
	return id, err
}

// describe asks with franz-go, since kafka-go knows no topic IDs.
func (t *Target) describe(ctx context.Context) (clusterID string, topic kmsg.MetadataResponseTopic, err error) {
	client, err := t.settings.Reader()
	if err != nil {
		return "", topic, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
	defer cancel()
	req := kmsg.NewPtrMetadataRequest()
	req.Topics, req.IncludeTopicAuthorizedOperations = []kmsg.MetadataRequestTopic{{Topic: &t.topic}}, true
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return "", topic, t.failure(err)
	}
	return lo.FromPtr(resp.ClusterID), lo.FirstOrEmpty(resp.Topics), nil
}
