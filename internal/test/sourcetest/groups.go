package sourcetest

import (
	"maps"
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/source"
)

type offsets = map[spillway.Partition]int64

func (s suite) group(name string) source.Group {
	s.Helper()
	g, err := s.log.Group(s.Context(), name)
	require.NoError(s, err)
	return g
}

func (s suite) listed(group string) bool {
	s.Helper()
	names, err := s.log.Groups(s.Context())
	require.NoError(s, err)
	return slices.Contains(names, group)
}

func testUnknownGroup(s suite) {
	p := s.filled(Numbered("a", 1)...)
	Expect(s.T, s.log, p, Whole(p), Numbered("a", 1))
	if g := s.group(p.Topic); g.Exists || g.Name != p.Topic || len(g.Members)+len(g.Offsets) > 0 {
		s.Errorf("got %+v for a group that nobody made", g)
	}
	assert.False(s, s.listed(p.Topic), "asking for the group created it")
}

func testCommit(s suite) {
	topic := s.h.Topic(s.T, 3)
	var ps []source.Partition
	for n := range int32(2) {
		p := spillway.Partition{Topic: topic, Number: n}
		s.h.Produce(s.T, p, Numbered("a", 4)...)
		ps = append(ps, Extent(s.T, s.log, p))
	}
	a, b := ps[0], ps[1]
	want := offsets{}
	// The third partition never has an offset, and the last commit goes back.
	for _, move := range []offsets{{a.Partition: a.End}, {b.Partition: b.End}, {a.Partition: a.Start}} {
		require.NoError(s, s.log.Commit(s.Context(), topic, move))
		maps.Copy(want, move)
		if g := s.group(topic); !g.Exists || len(g.Members) > 0 || !maps.Equal(g.Offsets, want) {
			s.Fatalf("got %+v, want no members and offsets %v", g, want)
		}
	}
	Await(s.T, "the group to be listed", func() bool { return s.listed(topic) })
}

func testLiveMember(s suite) {
	p := s.filled(Numbered("a", 4)...)
	group := p.Topic
	require.NoError(s, s.log.Commit(s.Context(), group, offsets{p.Partition: p.Start}))
	leave := s.h.Join(s.T, group, p.Topic)
	var g source.Group
	Await(s.T, "the member to be assigned the partition", func() bool {
		g = s.group(group)
		return len(g.Members) == 1 && slices.Equal(g.Members[0].Assigned, []spillway.Partition{p.Partition})
	})
	member := g.Members[0].ID

	Expect(s.T, s.log, p, Whole(p), Numbered("a", 4))
	err := s.log.Commit(s.Context(), group, offsets{p.Partition: p.End})
	assert.ErrorIs(s, err, source.ErrGroupActive)
	assert.NotErrorIs(s, err, source.ErrUnavailable)
	g = s.group(group)
	if member == "" || len(g.Members) != 1 || g.Members[0].ID != member || !maps.Equal(g.Offsets, offsets{p.Partition: p.Start}) {
		s.Errorf("got %+v, want member %q and the offset as they were", g, member)
	}

	leave()
	Await(s.T, "the member to leave", func() bool { return len(s.group(group).Members) == 0 })
	require.NoError(s, s.log.Commit(s.Context(), group, offsets{p.Partition: p.End}))
	g = s.group(group)
	assert.EqualValues(s, p.End, g.Offsets[p.Partition])
}
