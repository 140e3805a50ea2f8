# From paths that end in DIGIT_SPEAKER_TAKE.wav, a table of the clips and their splits.
BEGIN { FS = "/"; OFS = ","; print "audio,label,speaker,split" }

$NF ~ /^[0-9]_[a-z]+_[0-9]+\.(wav|flac)$/ {
    split($NF, name, /[_.]/)
    speakers[name[2]]
    tested = left_out == "" ? name[3] < 5 : name[2] == left_out
    print $0, name[1], name[2], tested ? "test" : "train"
}

END {
    if (left_out == "" || left_out in speakers) exit
    for (speaker in speakers) known = known " " speaker
    print "LEAVE_OUT=" left_out ": no such speaker; choose from" known > "/dev/stderr"
    exit 2
}
