package drain

import "testing"

func TestALaneChangesWritersOnlyOnceItIsWritten(t *testing.T) {
	a, b := &writer{}, &writer{}
	first, second := &lane{}, &lane{}
	queue := turns{waiting: []*lane{first, second}}
	if l, _ := queue.tryTake(a); l != first {
		t.Fatal("the first lane did not have the first turn")
	}
	first.unwritten.Add(1)
	queue.putBack(first)
	if l, _ := queue.tryTake(b); l != second {
		t.Fatal("the second lane did not have the second turn")
	}
	if l, others := queue.tryTake(b); l != nil || !others {
		t.Fatalf("with its parcels at another writer: got %v, and others waiting: %t", l, others)
	}
	first.unwritten.Add(-1)
	if l, _ := queue.tryTake(b); l != first || l.writer != b {
		t.Fatal("a written lane did not move to the idle writer")
	}
	if l, others := queue.tryTake(a); l != nil || others {
		t.Fatalf("with no lane left: got %v, and others waiting: %t", l, others)
	}
}
