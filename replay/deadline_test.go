package replay

import (
	"testing"
	"time"
)

func TestCallsOfOneMomentShareADeadline(t *testing.T) {
	s := &session{run: &run{opts: Options{Timeout: time.Hour}}, callCtx: t.Context()}
	now := time.Now()
	first, second, later := s.joinDeadline(now), s.joinDeadline(now.Add(tickEvery)), s.joinDeadline(now.Add(2*tickEvery))
	if first != second || first == later {
		t.Fatal("the calls of one tick, and no others, must share")
	}
	if at, _ := second.ctx.Deadline(); at.Sub(now) != time.Hour+tickEvery {
		t.Errorf("the last call to join has until %v", at.Sub(now))
	}
	first.leave()
	if second.ctx.Err() != nil {
		t.Error("the end of one call cut off another")
	}
	second.leave()
	if second.ctx.Err() == nil {
		t.Error("the timer outlives its calls")
	}
	later.leave()
	if later.ctx.Err() != nil {
		t.Error("a deadline ended that calls may still join")
	}
}
