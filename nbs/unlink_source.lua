-- nbdev links each definition to a hosted repository. Without one the links lead nowhere.
function Link(link)
  if link.target:find("/blob/main/xaipaper/", 1, true) then
    return {}
  end
end
