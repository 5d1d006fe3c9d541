package drain

import "testing"

func TestAPartitionChangesWritersOnlyOnceItIsWritten(t *testing.T) {
	a, b := &writer{}, &writer{}
	first, second := &partitionCopy{}, &partitionCopy{}
	queue := readQueue{waiting: []*partitionCopy{first, second}}
	if c, _ := queue.tryTake(a); c != first {
		t.Fatal("the first partition did not have the first turn")
	}
	first.unwritten.Add(1)
	queue.putBack(first)
	if c, _ := queue.tryTake(b); c != second {
		t.Fatal("the second partition did not have the second turn")
	}
	if c, others := queue.tryTake(b); c != nil || !others {
		t.Fatalf("with its chunks at another writer: got %v, and others waiting: %t", c, others)
	}
	first.unwritten.Add(-1)
	if c, _ := queue.tryTake(b); c != first || c.writer != b {
		t.Fatal("a written partition did not move to the idle writer")
	}
	if c, others := queue.tryTake(a); c != nil || others {
		t.Fatalf("with no partition left: got %v, and others waiting: %t", c, others)
	}
}
