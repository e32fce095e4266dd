require_relative "common"

def match = Native.burn_generated(300_000)

repeat_for(Float(ARGV[0])) { match }
