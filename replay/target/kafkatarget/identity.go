package kafkatarget

import (
	"context"
	"encoding/base64"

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
	client, err := t.settings.Reader() // kafka-go knows no topic IDs.
	if err != nil {
		return id, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
	defer cancel()
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &t.topic}}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return id, t.failure(err)
	}
	if resp.ClusterID != nil {
		id.ClusterID = *resp.ClusterID
	}
	if len(resp.Topics) == 1 && resp.Topics[0].TopicID != [16]byte{} {
		id.TopicID = base64.RawURLEncoding.EncodeToString(resp.Topics[0].TopicID[:])
	}
	return id, nil
}
