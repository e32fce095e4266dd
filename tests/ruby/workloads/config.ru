class Report
  def call(_env) = [200, { "content-type" => "text/plain" }, [render]]
  def render = (1..3000).sort_by { |number| number * 7919 % 1000 }.join(",")
end

run Report.new
